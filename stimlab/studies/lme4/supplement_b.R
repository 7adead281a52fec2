# Davis & Altmann, Supplement B. For its Wikipedia models, the paper has beta = -2.11, SE = 0.22,
# z = -9.41, marginal R2 = 0.03 and conditional R2 = 0.20.
# Every model's row repeats the same rating, so z grows with the number of models. The correlation
# in results.csv counts each pair once.
model <- fit_mixed_model(scores, "rating", "similarity")
