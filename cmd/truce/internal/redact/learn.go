package redact

import (
	"encoding/base64"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"

	"sigs.k8s.io/yaml"

	"github.com/truce-k8s/truce/internal/safe"
)

var (
	// settingKey matches the keys of what a Secret holds beside its credentials.
	settingKey    = regexp.MustCompile(`(?i)(user|name|namespace|login|host|port|database|db|type|mode|scheme|protocol|driver|engine|enabled)$`)
	notSettingKey = regexp.MustCompile(`(?i)pass|secret|token`)
	// credentialKey matches the name of a credential, or of a group of them, and referenceKey that of where one is kept.
	credentialKey = regexp.MustCompile(`(?i)passw|secret|token|credential|` + credentialEnding)
	referenceKey  = regexp.MustCompile(`(?i)(name|ref|file|path)$|^existing`)
	// credentialVariable is narrower, since a Service named token-store gives every Pod TOKEN_STORE_PORT.
	credentialVariable = regexp.MustCompile(`(?i)` + credentialEnding)

	// urlPassword and assignment match a credential that is part of a longer value, such as a file of settings.
	urlPassword = regexp.MustCompile(`://[^\s:/@]*:([^\s/]+)@`)
	assignment  = regexp.MustCompile(`(?i)(?:passw(?:or)?d|pwd|secret|token|(?:api|access|secret)[-_]?key)["']?[ \t]*[:=][ \t]*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"',;]+))`)
)

const credentialEnding = `(pass|passw(or)?d|passphrase|[-_.]pwd?|secret|token|key|licen[cs]e)$`

// Learn adds the values of every Secret in obj: obj itself if it says that it
// is one, and those that it holds at any depth, as objects or as text.
func (s *Secrets) Learn(obj map[string]any) {
	if obj["kind"] == "Secret" {
		s.LearnSecret(obj)
		return
	}
	for _, value := range obj {
		s.learnWithin(value)
	}
}

// LearnSecret is [Secrets.Learn] for what is known to be a Secret or a patch of one, whatever it says.
func (s *Secrets) LearnSecret(secret map[string]any) {
	for _, field := range []string{"data", "stringData"} {
		entries, _ := secret[field].(map[string]any)
		for key, entry := range entries {
			given, _ := entry.(string)
			value := given
			if decoded, err := base64.StdEncoding.DecodeString(given); field == "data" && err == nil {
				value = string(decoded)
			}
			if isSetting(key, value) || value == safe.Placeholder {
				continue
			}
			s.Add(value)
			if !utf8.ValidString(value) {
				s.Add(given) // It may be a password that its author forgot to encode.
			}
		}
	}
}

// isSetting is true of user: admin, but not of user: u-7f3a9c or password: admin.
func isSetting(key, value string) bool {
	return plainWord.MatchString(strings.TrimSpace(value)) && settingKey.MatchString(key) && !notSettingKey.MatchString(key)
}

func (s *Secrets) learnWithin(value any) {
	switch value := value.(type) {
	case map[string]any:
		s.Learn(value)
	case []any:
		for _, item := range value {
			s.learnWithin(item)
		}
	case string:
		if !safe.MentionsSecret(value) {
			return
		}
		// The first decoding in which a field parses has it as it was written.
		parsed := map[int]bool{}
		eachDecoding(value, func(d *decoding) {
			for _, field := range embeddedFields(d.text) {
				var entries map[string]any
				if at := d.original(field.span).start; !parsed[at] && yaml.Unmarshal([]byte(d.text[field.start:field.end]), &entries) == nil {
					parsed[at] = true
					s.LearnSecret(map[string]any{field.name: entries})
				}
			}
		})
	}
}

// Credentials returns the strings in a tree of settings that are under a key such as
// password or apiToken, and the passwords in its URLs.
func Credentials(settings map[string]any) []string { return credentialsIn(settings, false) }

func credentialsIn(value any, underCredential bool) (found []string) {
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			if text, _ := child.(string); !isSetting(key, text) {
				found = append(found, credentialsIn(child, (underCredential || credentialKey.MatchString(key)) && !referenceKey.MatchString(key))...)
			}
		}
	case []any:
		for _, child := range value {
			found = append(found, credentialsIn(child, underCredential)...)
		}
	case string:
		if underCredential {
			return []string{value}
		}
		return passwordsInURLs(value)
	}
	return found
}

// EnvironmentCredentials is [Credentials] for the result of [os.Environ].
func EnvironmentCredentials(environment []string) (found []string) {
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		found = append(found, credentialsIn(value, credentialVariable.MatchString(name))...)
	}
	return found
}

func passwordsInURLs(text string) (found []string) {
	for _, match := range urlPassword.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
		if plain, err := url.PathUnescape(match[1]); err == nil {
			found = append(found, plain)
		}
	}
	return found
}

// partsOf returns the parts of a value that give it away, or are credentials by themselves.
func partsOf(value string) []string {
	const (
		minLine = 16
		// maxSettings spares the search of what is rather an archive, such as a Helm release.
		maxSettings = 64 << 10
	)
	var parts []string
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= minLine {
			parts = append(parts, line)
		}
	}
	if len(value) > maxSettings {
		return parts
	}
	for _, match := range assignment.FindAllStringSubmatch(value, -1) {
		if part := match[1] + match[2] + match[3]; !plainWord.MatchString(part) {
			parts = append(parts, part)
		}
	}
	return append(parts, passwordsInURLs(value)...)
}
