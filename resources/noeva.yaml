# True: only definitions made by `noeva seal` are loaded.
require_seals: false
