# DHARMa's rejection rates, with its defaults, on the studies that check_rates.py wrote.
#   Rscript check_rates.R FILE FORMULA FAMILY ZIFORMULA QUANTILES
args <- commandArgs(trailingOnly = TRUE)
suppressWarnings(suppressMessages({ library(glmmTMB); library(DHARMa) }))
formula <- as.formula(args[2])
studies <- read.csv(args[1])

tests <- function(data) {
  plain <- args[3] == "binomial" && args[4] == "~ 0" && !grepl("|", args[2], fixed = TRUE)
  fit <- if (plain) glm(formula, binomial, data) else glmmTMB(formula, data, args[3], ziformula = as.formula(args[4]))
  residuals <- simulateResiduals(fit)
  c(dispersion = testDispersion(residuals, plot = FALSE)$p.value,
    zeros = testZeroInflation(residuals, plot = FALSE)$p.value,
    quantiles = if (data$study[1] < as.integer(args[5])) testQuantiles(residuals, plot = FALSE)$p.value else NA)
}
progress <- capture.output(p_values <- suppressWarnings(sapply(split(studies, studies$study), tests)))
cat(jsonlite::toJSON(as.list(rowMeans(p_values < 0.05, na.rm = TRUE)), auto_unbox = TRUE, na = "null"))
