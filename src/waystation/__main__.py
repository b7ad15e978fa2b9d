from waystation.cli import main

main()
