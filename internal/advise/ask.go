package advise

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/headgate/headgate"
)

// Ask puts the questions to a person. An empty answer, or the end of the input, leaves one open.
func (a *Answers) Ask(in io.Reader, out io.Writer) error {
	yes := func(to *bool) func(string) error {
		return func(text string) (err error) {
			*to, err = parseYes(text)
			return err
		}
	}
	questions := []struct {
		text string
		read func(string) error
	}{
		{"Are bursts above the rate fine? [y/n]", func(text string) error {
			a.Bursts = new(bool)
			return yes(a.Bursts)(text)
		}},
		{"Must the output be steady, even if requests have to wait? [y/N]", yes(&a.Steady)},
		{"Must the limit be exact? [y/N]", yes(&a.Exact)},
		{"How many clients are active at once? [10,000]", func(text string) (err error) {
			a.Clients, err = ParseClients(text)
			return err
		}},
		{"How much memory may each cost, such as 100B or 2kB? [any]", func(text string) (err error) {
			a.MemoryPerClient, err = ParseBytes(text)
			return err
		}},
		{"What is the limit for? " + purposeList() + " [skip]", func(text string) (err error) {
			a.Purposes, err = ParsePurposes(strings.FieldsFunc(text, func(r rune) bool { return r == ',' }))
			return err
		}},
		{"What rate do you have in mind? [100/min]", func(text string) error {
			rate, err := headgate.ParseRate(text)
			if err == nil {
				a.Rate = &rate
			}
			return err
		}},
	}

	lines := bufio.NewScanner(in)
	defer fmt.Fprintln(out)
	for _, q := range questions {
		for before := *a; ; *a = before {
			fmt.Fprint(out, q.text, " ")
			if !lines.Scan() {
				return lines.Err()
			}
			text := strings.TrimSpace(lines.Text())
			if text == "" {
				break
			}
			err := q.read(text)
			if err == nil {
				break
			}
			fmt.Fprintln(out, err)
		}
	}
	return nil
}

func parseYes(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "y", "yes", "true":
		return true, nil
	case "n", "no", "false":
		return false, nil
	}
	return false, errors.New("answer y or n")
}

// ParseClients reads a number of clients, such as 5000, 5,000, 5k or 2M.
func ParseClients(text string) (int64, error) {
	n, unit, err := humanize.ParseSI(strings.NewReplacer(",", "", "_", "", " ", "", "K", "k", "m", "M").Replace(text))
	if err != nil || unit != "" || n < 1 || n > MaxClients {
		return 0, fmt.Errorf("the number of clients must be from 1 to 10,000,000,000, such as 5000 or 2M, found %q", text)
	}
	return int64(n + 0.5), nil
}

// ParseBytes reads a size, such as 100, 100B or 2kB.
func ParseBytes(text string) (int64, error) {
	n, err := humanize.ParseBytes(strings.TrimSuffix(strings.ToLower(text), "bytes"))
	if err != nil || n < 1 || n > 1<<50 {
		return 0, fmt.Errorf("the memory for each client must be a size such as 100B or 2kB, found %q", text)
	}
	return int64(n), nil
}

// ParsePurposes reads purposes in any letter case. The start of a name will do.
func ParsePurposes(names []string) ([]Purpose, error) {
	var purposes []Purpose
	for _, name := range names {
		start := strings.NewReplacer("_", "-", " ", "-").Replace(strings.ToLower(strings.TrimSpace(name)))
		i := slices.IndexFunc(Purposes, func(p Purpose) bool { return strings.HasPrefix(string(p), cmp.Or(start, "?")) })
		if i < 0 {
			return nil, fmt.Errorf("the purpose must be one of %s, found %q", purposeList(), name)
		}
		purposes = append(purposes, Purposes[i])
	}
	return purposes, nil
}

func purposeList() string {
	names := make([]string, len(Purposes))
	for i, p := range Purposes {
		names[i] = string(p)
	}
	return strings.Join(names, ", ")
}
