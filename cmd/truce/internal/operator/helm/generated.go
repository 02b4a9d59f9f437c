package helm

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	release "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// minPlaced is the length from which a random text is not found in a Secret by chance.
const minPlaced = 8

// randomFuncs returns the template functions whose results differ from call to call.
var randomFuncs = sync.OnceValue(func() map[string]reflect.Value {
	all, random := sprig.TxtFuncMap(), map[string]reflect.Value{}
	for name := range strings.FieldsSeq(`randAlpha randAlphaNum randAscii randNumeric randBytes randInt shuffle uuidv4 bcrypt htpasswd encryptAES
		genPrivateKey genCA genCAWithKey genSelfSignedCert genSelfSignedCertWithKey genSignedCert genSignedCertWithKey`) {
		random[name] = reflect.ValueOf(all[name])
	}
	return random
})

// generated holds the results of the random functions in a release's attempts, as JSON.
//
// A failed attempt may have set up a database with a generated password, so the attempt that
// corrects it must have the same. The results are stored with the attempt, are given again to
// the next one's render, and are removed once a revision is deployed. Since whole calls are
// replayed, whatever the chart derives from a password, such as a URL or a checksum, still fits.
//
// A key names a function, its arguments, the key of a Secret that its result went into, if
// any, and its number among such calls. So a spec that adds a call takes no other's password.
type generated map[string]json.RawMessage

// randomCall is one call of a random function in a render.
type randomCall struct {
	// signature digests the function's name and arguments.
	signature string
	result    json.RawMessage
}

// renderAfter renders a revision with the random values of attempt, which can be nil.
// It also returns those to store with it, or nil if the chart generates none.
func (r renderer) renderAfter(ctx context.Context, attempt *revision, number int, install bool) (*release.Release, generated, error) {
	var calls []randomCall
	rendered, err := r.render(ctx, number, install, recordingFuncs(&calls, func(string) json.RawMessage { return nil }))
	earlier := generated{}
	if attempt != nil {
		_ = unpack(attempt.secret.Data[generatedKey], &earlier) // It may have none.
	}
	if err != nil || len(calls)+len(earlier) == 0 {
		return rendered, nil, err
	}
	objects, _ := parseManifest(rendered.Manifest, number) // The caller reports a manifest that does not parse.
	values := secretEntries(slices.Concat(objects, hookObjects(rendered)))
	places := placesOf(calls, values)
	if attempt != nil {
		if len(earlier) == 0 && attempt.mayHaveGenerated() {
			earlier = recoverGenerated(calls, places, values, secretEntries(everythingOf(attempt)))
		}
		nextKey := callKeys(places)
		calls = nil
		rendered, err = r.render(ctx, number, install, recordingFuncs(&calls, func(signature string) json.RawMessage { return earlier[nextKey(signature)] }))
	}
	nextKey := callKeys(places)
	for _, call := range calls {
		earlier[nextKey(call.signature)] = call.result
	}
	return rendered, earlier, err
}

// recordingFuncs returns the random functions, which append to calls. Each gives what replay does, unless that is nil.
func recordingFuncs(calls *[]randomCall, replay func(signature string) json.RawMessage) template.FuncMap {
	funcs := template.FuncMap{}
	for name, function := range randomFuncs() {
		signature := function.Type()
		funcs[name] = reflect.MakeFunc(signature, func(args []reflect.Value) (results []reflect.Value) {
			parts := []string{name}
			for _, arg := range args {
				parts = append(parts, string(toJSON(arg.Interface())))
			}
			call := randomCall{signature: digestOf(parts...)}
			if earlier := reflect.New(signature.Out(0)); json.Unmarshal(replay(call.signature), earlier.Interface()) != nil {
				results = function.Call(args)
			} else if results = []reflect.Value{earlier.Elem()}; signature.NumOut() > 1 {
				results = append(results, reflect.Zero(signature.Out(1)))
			}
			call.result = toJSON(results[0].Interface())
			*calls = append(*calls, call)
			return results
		}).Interface()
	}
	return funcs
}

// callKeys returns a function that gives the key of each call of a render in turn.
func callKeys(places []string) func(signature string) string {
	counts, done := map[string]int{}, 0
	return func(signature string) string {
		place := ""
		if done < len(places) {
			place = places[done]
		}
		done++
		counts[signature+place]++
		return digestOf(signature, place, strconv.Itoa(counts[signature+place]))
	}
}

// secretEntries returns the decoded values of the Secrets among objects, by Secret and key.
func secretEntries(objects []object) map[string]string {
	values := map[string]string{}
	for _, o := range objects {
		if o.kind != secretKind {
			continue
		}
		secret := o.content()
		foldStringData(secret)
		data, _, _ := unstructured.NestedStringMap(secret.Object, "data")
		for key, value := range data {
			decoded, _ := base64.StdEncoding.DecodeString(value) // The server refuses what does not decode.
			values[o.key()+"/"+key] = string(decoded)
		}
	}
	return values
}

// placesOf returns, for each call, the key of the shortest of values that holds its result, or "".
func placesOf(calls []randomCall, values map[string]string) []string {
	keys := slices.Sorted(maps.Keys(values))
	slices.SortStableFunc(keys, func(a, b string) int { return len(values[a]) - len(values[b]) })
	places := make([]string, len(calls))
	for i, call := range calls {
		var text string
		if json.Unmarshal(call.result, &text) != nil || len(text) < minPlaced {
			continue
		}
		encoded := base64.StdEncoding.EncodeToString([]byte(text))
		if at := slices.IndexFunc(keys, func(key string) bool {
			return strings.Contains(values[key], text) || strings.Contains(values[key], encoded)
		}); at >= 0 {
			places[i] = keys[at]
		}
	}
	return places
}

// recoverGenerated is for an attempt with no record, such as Helm's. Where a call's result
// is the whole of a Secret's value, that attempt's value of the same length was its result.
func recoverGenerated(calls []randomCall, places []string, values, earlierValues map[string]string) generated {
	recovered, nextKey := generated{}, callKeys(places)
	for i, call := range calls {
		key, value, earlier := nextKey(call.signature), values[places[i]], earlierValues[places[i]]
		if places[i] != "" && string(toJSON(value)) == string(call.result) && len(earlier) == len(value) {
			recovered[key] = toJSON(earlier)
		}
	}
	return recovered
}
