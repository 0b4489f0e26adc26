"""Reading a run: its tables, its export, its verdict, its report and its dashboard. Nothing here trains."""
