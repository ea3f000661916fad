# Prints the public types, errors, options and counters of headers, each after the page that must name it.

/^namespace .*detail [{]/ { hidden = 1 }
/^} +\/\/ namespace .*detail/ { hidden = 0 }
hidden { next }

/^(class|struct|enum class) .*[{]/ {
  type = $0
  sub(/^(class|struct|enum class) (\[\[nodiscard\]\] )?/, "", type)
  if (type ~ /^std::/) next
  sub(/[^a-z_].*/, "", type)
  if (FILENAME ~ /\/engine/) {
    print "engine", type
    if (type ~ /_options$/) page = "engine"
    next
  }
  print "reference", type
  if (type ~ /_stats$/) page = "operating"
  if (type ~ /_options$/ || type == "errc") page = FILENAME ~ /\/rpc\// ? "rpc" : "reference"
  next
}
/^}/ { page = "" }

page != "" && /^  [a-z]/ && !/operator/ {
  member = $0
  sub(/( = |;|[{]|, +\/\/).*/, "", member)
  sub(/.* /, "", member)
  print page, member
}
