# Compares our samples, in the first file, round by round with those of the best of the other files.
# It prints nothing if a file is empty, since that might have been the best.
#
#   measure  median, p99, mean, call (a median round trip), rate or bandwidth
#   target   "<=0.8" or ">=4" for a ratio, "+30" for a difference in ns, or "-" for none
#   size     of a message

function measured() {
  if (measure == "median") return $2
  if (measure == "p99") return $3
  if (measure == "mean") return 1e9 / $1
  if (measure == "call") return FILENAME == ARGV[1] ? $2 : 2 * $2
  return measure == "rate" ? $1 : $1 * size
}

# Leaves the least and the greatest in `least` and `greatest`.
function median(list, count,    sorted, i, j) {
  for (i = 1; i <= count; i++) {
    for (j = i; j > 1 && sorted[j - 1] > list[i]; j--) sorted[j] = sorted[j - 1]
    sorted[j] = list[i]
  }
  least = sorted[1]
  greatest = sorted[count]
  return (sorted[int((count + 1) / 2)] + sorted[int(count / 2) + 1]) / 2
}

function median_of(file,    list, i) {
  for (i = 1; i <= rounds[file]; i++) list[i] = value[file, i]
  return median(list, rounds[file])
}

function rounded(x) { return sprintf(x >= 100 ? "%.0f" : x >= 10 ? "%.1f" : x >= 0.01 ? "%.2f" : "%.4f", x) }

function with_unit(x,    units, count, step, i) {
  step = measure == "bandwidth" ? 1024 : 1000
  count = split(measure == "bandwidth" ? " B/s, KiB/s, MiB/s, GiB/s" : \
                measure == "rate" ? "/s, k/s, M/s" : " ns, µs, ms", units, ",")
  for (i = 1; x >= step && i < count; i++) x /= step
  return rounded(x) units[i]
}

{ value[FILENAME, ++rounds[FILENAME]] = measured() }

END {
  for (i = 1; i < ARGC; i++) if (!rounds[ARGV[i]] || median_of(ARGV[i]) <= 0) exit
  more_is_better = measure == "rate" || measure == "bandwidth"
  ours = ARGV[1]
  peer = ARGV[2]
  for (i = 3; i < ARGC; i++) if ((median_of(ARGV[i]) > median_of(peer)) == more_is_better) peer = ARGV[i]

  by_difference = target ~ /^\+/
  for (i = 1; i <= rounds[ours]; i++)
    paired[i] = by_difference ? value[ours, i] - value[peer, i] : value[ours, i] / value[peer, i]
  middle = median(paired, rounds[ours])
  if (by_difference) {
    result = sprintf("%+.0f ns (%+.0f to %+.0f)", middle, least, greatest)
    aim = "≤ " target " ns"
    met = middle <= target + 0 ? "yes" : "no"
  } else {
    result = rounded(middle) "× (" rounded(least) " to " rounded(greatest) ")"
    limit = substr(target, 3) + 0
    if (target ~ /^</) { aim = "≤ " limit "×"; met = middle <= limit ? "yes" : "no" }
    if (target ~ /^>/) { aim = "≥ " limit "×"; met = middle >= limit ? "yes" : "no" }
  }
  name = peer
  gsub(/^.*\/|\.samples$/, "", name)
  OFS = "|"
  print name, median_of(ours), median_of(peer), with_unit(median_of(ours)), with_unit(median_of(peer)), result, aim, met
}
