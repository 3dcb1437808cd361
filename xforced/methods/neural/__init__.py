"""Networks as estimators on any grid."""
