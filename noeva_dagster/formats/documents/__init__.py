"""JSON and XML, in which paths name the records and their fields."""
