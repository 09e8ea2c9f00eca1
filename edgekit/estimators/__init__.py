"""Lower fitted scikit-learn and XGBoost objects to the plain forms in `formats`.

Training stores those forms in run folders and conversion compiles them, so this sits below both.
"""
