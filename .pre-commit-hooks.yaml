- id: skyplan-validate
  name: skyplan validate
  description: Check the spec, with no network and no state. Give -f, --var and --var-file as args.
  entry: skyplan validate
  language: python
  # A spec also reads task files, var files and keys, so any change can break it.
  always_run: true
  pass_filenames: false
