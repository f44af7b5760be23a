load_from:
  - python_module:
      module_name: assets
      working_directory: .
