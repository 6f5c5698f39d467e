package server

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

type object = map[string]any

var document = sync.OnceValue(func() (document object) {
	if err := yaml.Unmarshal([]byte(openAPI), &document); err != nil {
		panic(err)
	}
	return document
})

// lookUp follows names from a JSON pointer, and any reference that it ends on.
func lookUp(pointer string, names ...string) (object, string) {
	for _, name := range names {
		pointer += "/" + strings.ReplaceAll(name, "/", "~1")
	}
	found := document()
	for _, name := range strings.Split(pointer, "/")[1:] {
		found, _ = found[strings.ReplaceAll(name, "~1", "/")].(object)
	}
	if reference, ok := found["$ref"].(string); ok {
		return lookUp(reference)
	}
	return found, pointer
}

var compiler = struct {
	sync.Mutex
	*jsonschema.Compiler
}{Compiler: jsonschema.NewCompiler()}

func init() {
	if err := compiler.AddResource("urn:headgate", document()); err != nil {
		panic(err)
	}
}

func validateJSON(pointer, text string) error {
	compiler.Lock()
	defer compiler.Unlock()
	schema, err := compiler.Compile("urn:headgate" + pointer)
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(strings.TrimPrefix(text, "\ufeff")))
	if err != nil {
		return err
	}
	return schema.Validate(value)
}

// checkAgainstOpenAPI is applied to every call that a testNode answers.
func checkAgainstOpenAPI(method, path, body string, got answer) error {
	_, operation := lookUp("#/paths", path, strings.ToLower(method))
	response, pointer := lookUp(operation, "responses", strconv.Itoa(got.status))
	if response == nil {
		return fmt.Errorf("status %d is not documented", got.status)
	}
	var err error
	if schema, at := lookUp(operation, "requestBody", "content", "application/json", "schema"); schema != nil && got.status == http.StatusOK {
		err = validateJSON(at, body)
	}
	if response["content"] == nil && got.body == "" {
		return err
	}
	mediaType, _, _ := strings.Cut(got.header.Get("Content-Type"), ";")
	content, pointer := lookUp(pointer, "content", mediaType)
	if content == nil {
		return fmt.Errorf("a body of type %q is not documented", mediaType)
	}
	if content["schema"] != nil {
		err = errors.Join(err, validateJSON(pointer+"/schema", got.body))
	}
	return err
}

// splitPattern gives GET for a route that takes any method.
func splitPattern(pattern string) (method, path string) {
	if method, path, ok := strings.Cut(pattern, " "); ok {
		return method, path
	}
	return http.MethodGet, pattern
}

func TestOpenAPIListsEveryRoute(t *testing.T) {
	var documented, served []string
	paths, _ := lookUp("#/paths")
	for path, operations := range paths {
		for method := range operations.(object) {
			documented = append(documented, strings.ToUpper(method)+" "+path)
		}
	}
	for pattern := range (&api{Node: newTestNode(t, roomyPolicy).Node}).routes() {
		method, path := splitPattern(pattern)
		served = append(served, method+" "+path)
	}
	slices.Sort(documented)
	slices.Sort(served)
	if !slices.Equal(documented, served) {
		t.Errorf("documented %q\nserved     %q", documented, served)
	}
}

func TestOpenAPIListsEveryField(t *testing.T) {
	for pointer, body := range map[string]any{
		"Check": checkRequest{}, "Settle": settleRequest{}, "Renew": renewRequest{}, "Block": blockRequest{}, "Answer": ruleAnswer{},
		"Usage": ruleUsage{},
	} {
		var fields []string
		for _, field := range reflect.VisibleFields(reflect.TypeOf(body)) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !field.Anonymous {
				fields = append(fields, name)
			}
		}
		slices.Sort(fields)
		properties, _ := lookUp("#/components/schemas", pointer, "properties")
		if documented := slices.Sorted(maps.Keys(properties)); !slices.Equal(documented, fields) {
			t.Errorf("%s: documented %q, the code has %q", pointer, documented, fields)
		}
	}
}

func TestOpenAPIReferencesResolve(t *testing.T) {
	for _, rest := range strings.Split(openAPI, `$ref: "`)[1:] {
		reference, _, _ := strings.Cut(rest, `"`)
		if target, _ := lookUp(reference); target == nil {
			t.Errorf("%s leads nowhere", reference)
		}
	}
	if got := newTestNode(t, roomyPolicy).call("GET", "/openapi.yaml", ""); got.body != openAPI {
		t.Errorf("served %.100q", got.body)
	}
}
