# Subspace error and CPU seconds of one R peer, which must already be installed.
# Usage: Rscript peers.R METHOD DATA BASIS. DATA has y and then X; BASIS spans the truth.
by_mave <- function(method) function(X, y, d) MAVE::mave.compute(X, y, method, max.dim = d)$dir[[d]]
by_cve <- function(method) function(X, y, d) coef(CVarE::cve.call(X, y, method = method, k = d), d)

peers <- list(
  opg = by_mave("meanOPG"), mave = by_mave("meanMAVE"),
  csopg = by_mave("CSOPG"), csmave = by_mave("CSMAVE"),
  cve = by_cve("mean"), ecve = by_cve("central"),
  lad = function(X, y, d) {
    # ldr::lad assigns into the base namespace, which R 4.2 locks.
    lad <- ldr::lad
    environment(lad) <- list2env(list(.BaseNamespaceEnv = globalenv()), parent = asNamespace("ldr"))
    as.matrix(lad(X, y, numdir = d, nslices = 5)$Gammahat)
  },
  ire = function(X, y, d) dr::dr.basis(dr::dr(y ~ X, method = "ire", nslices = 5, numdir = d), d),
  lassosir = function(X, y, d) as.matrix(LassoSIR::LassoSIR(X, y, H = 20, no.dim = d)$beta),
  kdr = function(X, y, d) {
    Z <- scale(X); gaps <- dist(y)
    B <- KDRcpp::kdr_trace_cpp(Z, matrix(y), d, 50, median(dist(Z)) * sqrt(d / ncol(X)),
                               median(gaps[gaps > 0]), 1e-4, 10, 4, FALSE)
    B / apply(X, 2, sd)
  }
)
packages <- c(opg = "MAVE", mave = "MAVE", csopg = "MAVE", csmave = "MAVE", cve = "CVarE",
              ecve = "CVarE", lad = "ldr", kdr = "KDRcpp", ire = "dr", lassosir = "LassoSIR")

args <- commandArgs(TRUE)
if (!suppressMessages(require(packages[[args[1]]], character.only = TRUE))) quit(status = 3)
table <- as.matrix(read.table(args[2]))
truth <- qr.Q(qr(as.matrix(read.table(args[3]))))
set.seed(0)
time <- system.time(found <- peers[[args[1]]](table[, -1], table[, 1], ncol(truth)))
error <- norm(tcrossprod(qr.Q(qr(found))) - tcrossprod(truth), "F") / sqrt(2 * ncol(truth))
cat("\n", error, time[1] + time[2], "\n")
