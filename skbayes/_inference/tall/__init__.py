"""Many rows, replaced by a few and a polynomial, with the error measured against all of them."""
