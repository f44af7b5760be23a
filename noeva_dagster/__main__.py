from noeva_dagster.cli.main import main

main()
