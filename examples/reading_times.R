# Mixed-effects regression of trial-level reading times on surprisal, for each ensemble.
#
#   stimlab score trials.csv --group participant+item --level word --average --lags 2 -o words.csv
#   Rscript reading_times.R words.csv rt participant item
#
# trials.csv has one row for each word that each participant read. The last three arguments name
# its columns. The output is CSV: the slope per bit of the word's own surprisal, and the gain in
# log likelihood over a baseline of length, frequency and position.

arguments <- commandArgs(trailingOnly = TRUE)
if (length(arguments) != 4) stop("Usage: Rscript reading_times.R WORDS.csv RESPONSE PARTICIPANT ITEM")

words <- read.csv(arguments[1], check.names = FALSE, fileEncoding = "UTF-8-BOM")
missing_columns <- setdiff(c(arguments[-1], "surprisal_lag2"), names(words))
if (length(missing_columns)) stop("The file has no column ", toString(missing_columns), ".")
if (is.null(words[["ensemble"]])) words$ensemble <- "all"

add_lags <- function(name) paste0(name, c("", "_lag1", "_lag2"))
baseline_terms <- c("word_index", add_lags("length"), add_lags("log_frequency"))
surprisal_terms <- add_lags("surprisal")

# Every ensemble has the same rows in the same order, and all are fitted to those that all scored.
tables <- lapply(split(words, words$ensemble), function(rows) {
  data.frame(
    response = rows[[arguments[2]]],
    participant = factor(rows[[arguments[3]]]),
    item = factor(rows[[arguments[4]]]),
    rows[c(baseline_terms, surprisal_terms)]
  )
})
is_complete <- Reduce(`&`, lapply(tables, complete.cases))

# Both models have each participant's own slope, so the gain is that of the fixed effects.
fit_model <- function(terms, rows) {
  random_terms <- c("(1 + centered_surprisal || participant)", "(1 | item)")
  lme4::lmer(reformulate(c(terms, random_terms), "response"), rows, REML = FALSE)
}

results <- lapply(names(tables), function(ensemble) {
  rows <- tables[[ensemble]][is_complete, ]
  rows$centered_surprisal <- as.vector(scale(rows$surprisal))
  baseline <- fit_model(baseline_terms, rows)
  full <- fit_model(c(baseline_terms, surprisal_terms), rows)
  interval <- confint(full, "surprisal", method = "Wald")
  data.frame(
    ensemble = ensemble,
    n = nrow(rows),
    coefficient = lme4::fixef(full)[["surprisal"]],
    ci_low = interval[1],
    ci_high = interval[2],
    delta_log_likelihood = as.numeric(logLik(full) - logLik(baseline)),
    p = anova(baseline, full)[2, "Pr(>Chisq)"]
  )
})
write.csv(do.call(rbind, results), row.names = FALSE)
