from nnferry.cli import main

main()
