"""Getting a submit description or a DAG into a schedd's queue."""
