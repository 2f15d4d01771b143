"""The checks that look on at each backward call, one for each symptom."""
