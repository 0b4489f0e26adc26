from nas_altcalc.cli import main

main()
