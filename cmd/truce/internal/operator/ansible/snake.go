package ansible

import (
	"regexp"
	"slices"
	"strings"
)

var (
	acronyms = []string{"HTTP", "URL", "IP"}
	// Digits are a word only where a letter and more digits follow: k8s stays whole.
	twoNumbers = regexp.MustCompile(`([a-zA-Z])(\d+)([a-zA-Z]\d+)`)
)

// snakeCase gives the name that operator-sdk gives. Its oddities are kept, such
// as __url for URL, because existing roles use those names.
func snakeCase(key string) string {
	key = strings.Trim(twoNumbers.ReplaceAllString(key, "$1 $2 $3"), " ")
	if key == "" {
		return key
	}
	capital := isUpper(key[0])
	for _, acronym := range acronyms {
		key = setApart(key, acronym)
	}
	words := wordsOf(key)
	if capital && !slices.Contains(acronyms, strings.ToUpper(words[0])) {
		words = slices.Insert(words, 0, "")
	}
	return strings.ToLower(strings.Join(words, "_"))
}

// setApart puts underscores around the first use of an acronym or its plural.
func setApart(key, acronym string) string {
	before, after, found := strings.Cut(key, acronym)
	if !found {
		return key
	}
	if rest, plural := strings.CutPrefix(after, "s"); plural {
		acronym, after = acronym+"S", rest
	}
	if before != "" || after == "" {
		before += "_"
	}
	if after != "" {
		after = "_" + after
	}
	return before + acronym + after
}

func wordsOf(key string) []string {
	var words []string
	start := 0
	for i := range len(key) {
		inner := i > start && i+1 < len(key)
		switch c := key[i]; {
		case c == ' ' || c == '_' || c == '-':
			words, start = append(words, key[start:i]), i+1
		case inner && isUpper(c) && isLower(key[i+1]):
			words, start = append(words, key[start:i]), i
		case inner && isLower(c) && isUpper(key[i+1]):
			words, start = append(words, key[start:i+1]), i+1
		}
	}
	return append(words, key[start:])
}

func isUpper(c byte) bool { return 'A' <= c && c <= 'Z' }
func isLower(c byte) bool { return 'a' <= c && c <= 'z' }
