"""The scikit-learn contract: reading and coding columns, one base `fit`, thin public classes."""
