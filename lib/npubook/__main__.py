from npubook.cli import main

main(prog_name="npubook")
