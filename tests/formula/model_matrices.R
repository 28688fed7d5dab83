# Writes model_matrices.json, R's matrices for test_against_r.py. Run it from this folder with Rscript.
library(splines)
set.seed(1)
draw <- function(rows, spread) data.frame(
  a = rep_len(c("p", "q", "r"), rows), b = rep_len(c("u", "u", "v", "v", "v"), rows),
  g = rep_len(c("k", "l", "l", "m"), rows), dose = rep_len(c(10, 2, 2, 5, 10, 5, 1), rows),
  ok = rep_len(c(TRUE, FALSE), rows), x = round(runif(rows, 3 - spread, 3 + spread), 2), z = round(rnorm(rows), 2)
)
fitted <- draw(12, 1.5)
new <- draw(3, 1)
new$x[1:2] <- c(0.5, 6)  # outside the fitted range
formulas <- c(
  "1", "a * b", "b * a * x", "a:b", "0 + a:b", "a:b + a", "a:x", "x:a + x", "0 + x + a + b", "0 + x:a + b",
  "0 + x:a + x:b", "0 + x + x:a", "a:x + a:b", "a + b + a:b:g", "a/b", "a/b/g", "(a + b)/g", "a/(b + x)",
  "a + b %in% a", "g %in% (a + b)", "(a + b + x)^2", "(a + b + x + z)^3 - a:b", "a * b - a", "a * b - 1",
  "-1 + a", "a - 1 + 1", "a - 0", "x - (x + 1)", "(a + b) * (x + z)", "(a + b):(x + z)", "a:a + x^2", "z:x + x * a",
  "1:x + z", "(1 + x) * a", "(0 + x) * a", "a + b:x * g", "-x + z", ".", "ok", "0 + ok", "ok:x", "0 + ok * a",
  "I(x^2) + I(-x^2) + I(2^-x) + I(x^2^0.5)", "I(x - z - 1) + I(x/z * 2) + I(dose%%3) + I(dose%/%3)",
  "I(x > 3 & !ok | z < 0)", "I(a == \"q\") + I(a != b) + I(dose %in% c(1, 2)) + I(a %in% c(\"p\", \"r\"))",
  "log(x) + log(x, 2) + log(x, base = 10) + sqrt(x) + exp(z) + abs(z) + round(x, 1) + sin(2 * pi * x)",
  "pmin(x, 3) + pmax(x, z, 2) + ifelse(ok, x, 0)", "ifelse(x > 3, \"high\", \"low\")",
  "scale(x) + scale(z, scale = FALSE) + scale(dose, center = FALSE) + scale(x, 1, 2)",
  "poly(x, 3)", "poly(x, 1) + poly(z, degree = 2, raw = T)", "poly(x, 2) * b", "poly(x, 2):poly(z, 2)",
  "bs(x)", "bs(x, df = 5)", "bs(x, knots = c(2.5, 3), degree = 2)", "0 + bs(x, 5, intercept = TRUE)",
  "bs(x, degree = 1, df = 2)", "ns(x)", "ns(x, df = 3)", "0 + ns(x, 4, intercept = TRUE)",
  "ns(x, knots = 3, Boundary.knots = c(2, 4))", "ns(pmax(x, 3), 3)",
  "factor(dose) + as.factor(ok)", "factor(dose, levels = c(10, 5, 2, 1))", "ordered(dose)",
  "factor(b, levels = c(\"v\", \"u\"), labels = c(\"yes\", \"no\"))", "relevel(factor(a), ref = \"r\")",
  "C(factor(a), sum) * b", "C(factor(dose), contr.helmert)", "C(factor(a), contr.SAS)",
  "C(factor(a), treatment, base = 2)", "cut(x, c(0, 2.5, 3.5, Inf))",
  "cut(dose, c(1, 2, 10), include.lowest = TRUE)", "cut(dose, c(1, 5, 20), right = FALSE)", "interaction(a, b)"
)
rows <- function(matrix) unname(matrix[, , drop = FALSE])
cases <- lapply(formulas, function(right) {
  frame <- model.frame(as.formula(paste("~", right)), fitted)
  model <- terms(frame)
  matrix <- model.matrix(model, frame)
  levels <- .getXlevels(model, frame)
  again <- try(silent = TRUE, suppressWarnings(
    model.matrix(model, model.frame(model, new, xlev = levels), contrasts.arg = attr(matrix, "contrasts"))
  ))
  case <- list(
    formula = jsonlite::unbox(right), names = colnames(matrix), terms = attr(model, "term.labels"),
    assign = attr(matrix, "assign"), matrix = rows(matrix)
  )
  if (is.matrix(again)) case$new <- rows(again)
  jsonlite::toJSON(case, digits = I(11))
})
tables <- jsonlite::toJSON(list(r = R.version.string, fitted = fitted, new = new), dataframe = "columns")
writeLines(paste0("[", paste(c(tables, cases), collapse = ",\n"), "]"), "model_matrices.json")
