"""A term, a family and a kernel that skbayes does not have, each in one file."""
