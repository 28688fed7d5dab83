# Writes references.json for the tests beside it. Run it from this folder with Rscript.
library(clubSandwich)
library(brglm2)
tight <- list(epsilon = 1e-13, maxit = 500)
table_of <- function(name) read.csv(file.path("../../src/outof/datasets", paste0(name, ".csv")))
herds <- transform(table_of("cbpp"), period = factor(period), w = 1 + seq_along(y) %% 5 * 3)
snails <- transform(table_of("snails"), exposure = factor(exposure))
animals <- herds[rep(seq_len(nrow(herds)), herds$n), ]
animals$y <- as.numeric(sequence(herds$n) <= animals$y)
links <- c(logit = "logit", probit = "probit", cloglog = "cloglog")

plain <- lapply(c(links, log = "log"), function(link) {
  fit <- glm(cbind(y, n - y) ~ period, binomial(link), herds, control = tight)
  unname(sqrt(diag(sandwich::vcovCL(fit, herds$herd, type = "HC0"))))
})

# CR2 of the working linear model, with each row scaled to unit variance.
cr2 <- function(formula, data, cluster, weights = NULL) {
  fit <- do.call(glm, list(formula, quasibinomial, data, weights = weights, control = tight))
  scale <- sqrt(fit$weights / if (is.null(weights)) 1 else weights)
  working <- scale * (fit$linear.predictors + fit$residuals)
  columns <- scale * model.matrix(fit)
  linear <- lm(working ~ 0 + columns, weights = weights)
  covariance <- vcovCR(linear, cluster, "CR2")
  tests <- coef_test(linear, covariance)[2:4, ]
  joint <- Wald_test(linear, constrain_zero(2:4), covariance, test = "HTZ")
  list(se = tests$SE, df = tests$df_Satt, joint = c(joint$Fstat, joint$df_denom, joint$p_val))
}

design <- survey::svydesign(~herd, weights = ~w, data = animals)
surveyed <- survey::svyglm(y ~ period, design, family = quasibinomial, control = tight)

jeffreys <- lapply(c(links, cauchit = "cauchit"), function(link) {
  fit <- glm(cbind(y, n - y) ~ exposure + species + temp, binomial(link), snails, method = brglmFit,
             type = "MPL_Jeffreys", epsilon = 1e-10, maxit = 5000, slowit = 0.5)
  list(estimate = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))), loglik = as.numeric(logLik(fit)))
})
long <- rbind(transform(snails, died = 1, count = y), transform(snails, died = 0, count = n - y))
profiled <- logistf::logistf(died ~ exposure + species + temp, long[long$count > 0, ], weights = count,
                             control = logistf::logistf.control(maxit = 500))

packages <- c("sandwich", "clubSandwich", "survey", "brglm2", "logistf")
jsonlite::write_json(list(
  versions = sapply(packages, function(name) as.character(packageVersion(name)), simplify = FALSE),
  plain = plain,
  cr2 = cr2(cbind(y, n - y) ~ period, herds, herds$herd),
  cr2_with_fixed_herds = cr2(cbind(y, n - y) ~ period + factor(herd), herds, herds$herd),
  hc2_weighted = cr2(cbind(y, n - y) ~ period, herds, seq_len(nrow(herds)), herds$w),
  cr2_weighted = cr2(cbind(y, n - y) ~ period, herds, herds$herd, herds$w),
  survey = list(estimate = unname(coef(surveyed)), se = unname(survey::SE(surveyed))),
  jeffreys = jeffreys,
  logistf = list(lower = unname(profiled$ci.lower), upper = unname(profiled$ci.upper),
                 p_value = unname(profiled$prob), exposure = drop1(profiled)["exposure", "ChiSq"])
), "references.json", digits = I(8), auto_unbox = TRUE)
