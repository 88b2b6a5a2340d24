from opwright.cli.main import app

app(prog_name="opwright")
