# Turns the C++ blocks of Markdown pages into one translation unit, whose errors name the page's line.
#   awk -v want=programs|fragments -v output=FILE -f extract.awk PAGE...
#
# A block with `main` is a program, and is named by a first line of "// NAME.cpp". Any other is a
# fragment, and may use what fragments.hpp declares for its page. One that defines no function
# becomes the body of a coroutine.

function emit(text) { body = body text "\n" }

function finish_block(   space) {
  if (is_program != (want == "programs")) return
  includes = includes block_includes
  space = FILENAME
  sub(/.*\//, "", space)
  gsub(/[^A-Za-z0-9]/, "_", space)
  emit("namespace docs::" space "::line_" start " {")
  if (!has_function) emit("coroutine fragment() {")
  emit(position(start) block)
  if (!has_function) emit("co_return;\n}")
  if (is_program && name != "") emit("const program entry(\"" name "\", main);")
  emit("}")
}

function position(line) { return "#line " line " \"" FILENAME "\"\n" }

/^```(cpp|c\+\+)/ {
  inside = 1
  start = FNR + 1
  block = block_includes = name = ""
  is_program = has_function = in_main = 0
  next
}
!inside { next }
/^```/ { inside = 0; finish_block(); next }

FNR == start && /^\/\/ [a-z_]+\.cpp$/ { name = substr($2, 1, length($2) - 4) }
/^#include/ { block_includes = block_includes position(FNR) $0 "\n"; $0 = "" }
/^[a-z_:]+(<.*>)? [a-z_]+\([^[]*\) (try )?[{]$/ { has_function = 1 }
/^int main\(/ { is_program = in_main = 1 }
# In a namespace, `main` has no implicit return.
in_main && /^}/ { $0 = "return 0; " $0; in_main = 0 }
{ block = block $0 "\n" }

END {
  if (inside || body == "") {
    print "the pages have an unclosed block, or no " want > "/dev/stderr"
    exit 1
  }
  printf "#include \"%s.hpp\"\n%s%s", want, includes, body > output
}
