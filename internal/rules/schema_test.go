package rules

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

const schemaPath = "../../policy/schema.json"

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func schemaValidator(t *testing.T) func(policy string) error {
	schema, err := jsonschema.NewCompiler().Compile(schemaPath)
	if err != nil {
		t.Fatal(err)
	}
	return func(policy string) error {
		var document any
		if err := yaml.Unmarshal([]byte(policy), &document); err != nil {
			return err
		}
		return schema.Validate(document)
	}
}

type schemaNode struct {
	Properties map[string]schemaNode
	Defs       map[string]schemaNode `json:"$defs"`
	AnyOf      []schemaNode
	Enum       []string
}

func TestSchemaAndManualKnowEveryName(t *testing.T) {
	var root schemaNode
	if err := json.Unmarshal([]byte(readFile(t, schemaPath)), &root); err != nil {
		t.Fatal(err)
	}
	fields := func(n schemaNode) []string { return slices.Collect(maps.Keys(n.Properties)) }
	rule := root.Defs["rule"].Properties
	manual := readFile(t, "../../docs/policy.md") + readFile(t, "../../docs/refusals.md") + readFile(t, "../../docs/tables.md")
	for _, c := range []struct{ schema, parser []string }{
		{fields(root), policyFields},
		{fields(root.Properties["jwt"]), jwtFields},
		{fields(root.Defs["rule"]), ruleFields},
		{fields(root.Defs["override"]), overrideFields},
		{fields(root.Defs["refusal"]), refusalFields},
		{root.Defs["refusal"].Properties["format"].Enum, refusalFormats},
		{fields(root.Defs["priority"]), priorityFields},
		{fields(root.Defs["shedders"]), shedderFields},
		{fields(root.Defs["fleet"]), fleetFields},
		{fields(root.Defs["worker"]), workerFields},
		{fields(root.Defs["table"]), tableFields},
		{root.Defs["mode"].Enum, Modes},
		{root.Defs["priority"].Properties["priority"].Enum, priorityNames},
		{root.Properties["headers"].AnyOf[0].Enum, Dialects},
		{rule["algorithm"].Enum, algorithms},
		{rule["on_failure"].Enum, failureModes},
		{rule["on_missing_key"].Enum, missingKeyActions},
	} {
		if !slices.Equal(slices.Sorted(slices.Values(c.schema)), slices.Sorted(slices.Values(c.parser))) {
			t.Errorf("the schema has %v, the parser %v", c.schema, c.parser)
		}
		for _, name := range c.parser {
			if !strings.Contains(manual, "`"+name+"`") {
				t.Errorf("docs/policy.md does not describe %s", name)
			}
		}
	}
}

func TestSchemaRejectsMistakes(t *testing.T) {
	validate := schemaValidator(t)
	for _, m := range mistakes {
		if !m.beyondSchema && validate(m.policy) == nil {
			t.Errorf("the schema accepts %s", m.policy)
		}
	}
}

var (
	yamlBlock   = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	policyField = regexp.MustCompile(`(?m)^(rules|shedders):`)
)

func TestShippedPoliciesAreValid(t *testing.T) {
	policies := map[string]string{everyField: "everyField", defaultPolicy: "the default"}
	examples, _ := filepath.Glob("../../examples/policies/*")
	for _, path := range examples {
		policies[readFile(t, path)] = path
	}
	pages := 0
	err := filepath.WalkDir("../..", func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && path != "../.." && strings.HasPrefix(d.Name(), ".") {
			return filepath.SkipDir
		}
		if filepath.Ext(path) == ".md" {
			for _, block := range yamlBlock.FindAllStringSubmatch(readFile(t, path), -1) {
				if policyField.MatchString(block[1]) {
					policies[block[1]] = path
					pages++
				}
			}
		}
		return err
	})
	if err != nil || len(examples) == 0 || pages == 0 {
		t.Fatalf("found %d examples and %d blocks in the docs: %v", len(examples), pages, err)
	}
	validate := schemaValidator(t)
	for text, source := range policies {
		if s, err := Parse(source, []byte(text)); err != nil {
			t.Error(err)
		} else if s.Warnings != nil {
			t.Error(s.Warnings)
		}
		if err := validate(text); err != nil {
			t.Errorf("%s: %v", source, err)
		}
	}
}
