# Reduces the output of go test -v to what did not pass.
/^=== (RUN|CONT|NAME|PAUSE) / { test = $3; next }
/^ *--- PASS: /               { delete said[$3]; test = ""; next }
/^ *--- FAIL: /               { print; printf "%s", said[$3]; delete said[$3]; test = ""; next }
/^(ok|FAIL)[ \t]/             { for (name in said) printf "%s", said[name]; split("", said); test = "" }
/^(ok|PASS|\?)/               { next }
test != ""                    { said[test] = said[test] $0 "\n"; next }
                              { print }
