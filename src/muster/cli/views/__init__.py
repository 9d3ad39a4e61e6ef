"""What a person sees: tables, findings, logs and the live panel."""
