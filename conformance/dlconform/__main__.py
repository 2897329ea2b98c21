from dlconform.cli import main

main(prog_name="dlconform")
