"""Models in their own frameworks: their answers, and the plain forms of scikit-learn and XGBoost objects.

Training stores both in run folders and conversion is judged by them, so this sits below the two.
"""
