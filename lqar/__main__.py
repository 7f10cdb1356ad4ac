from lqar.cli import main

main()
