"""Files and histories that the tests of several pages use."""

OTHER_BANK = "Estratto\nIBAN;Valuta;Causale;Euro\nIT9;03/04/2026;caffè;-1.234,50\nIT9;05/04/2026;affitto;-3.000\n"
NEW_BANK = """Nordbank statement
Account: 9990003
Opening balance,"1,000.00"
Date,Details,Paid out,Paid in
03/04/2026,Rent,400.00,
05/04/2026,Invoice 7,,"1,250.00"
Closing balance,"1,850.00"
"""
# Its one amount is left to be filled in.
APRIL = """Konto;5550001
Anfangssaldo;2.572,10
Buchungstag;Verwendungszweck;Betrag
02.04.2026;Miete;{}
Endsaldo;1.472,10
"""


def run_until_a_guard_stops_it(project):
    """Delivers three records, and then tries to deliver only one."""
    steps = [
        {"action": "read", "from": "in"},
        {"action": "parse", "format": "csv"},
        {"action": "serialize", "format": "csv"},
        {"action": "write", "to": "out", "max_shrink": "50%"},
    ]
    project.write("in/a.csv", "n,m\n1,a\n2,b\n3,c\n")
    project.run(*steps, runbook="Ring the supplier.", owner="The buying desk")
    project.write("in/a.csv", "n,m\n1,a\n")
    project.run()
