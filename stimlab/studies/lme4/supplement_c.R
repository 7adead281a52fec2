# Davis & Altmann, Supplement C. For its Wikipedia models, the paper has beta = 0.01, 0.003 and
# 0.004, and z = 6.80, 1.56 and 2.08.
verbs <- scores[scores$region == "verb", c("item", "model", "entropy")]
models <- list()
for (mention in c("object1", "object2", "object3")) {
  cat("\n", mention, "\n", sep = "")
  objects <- scores[scores$region == mention, c("item", "model", "similarity")]
  models[[mention]] <- fit_mixed_model(merge(verbs, objects), "similarity", "entropy")
}
