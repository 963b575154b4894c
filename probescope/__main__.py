from probescope.cli import main

main()
