package reqbody

import (
	"bytes"
	"encoding/json"
	"fmt"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
)

const (
	asJSON      = "Content-Type: application/json"
	asForm      = "Content-Type: application/x-www-form-urlencoded"
	asMultipart = "Content-Type: multipart/form-data; boundary=B"
)

func headerOf(lines string) http.Header {
	header := http.Header{}
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		header.Add(name, value)
	}
	return header
}

// outcome is the status of an error, or else the values between bars.
func outcome(values Values, err *Error) string {
	if err != nil {
		return fmt.Sprint(err.Status)
	}
	return strings.Join(values.Texts, "|")
}

func TestJSON(t *testing.T) {
	for _, c := range []struct{ path, body, headers, want string }{
		{"user", `{"user": "ann"}`, asJSON, "ann"},
		{"user", `{"\u0075ser": "\u0061nn"}`, asJSON, "ann"},
		{"user", "\ufeff \r\n" + `{"x": {"user": "bob"}, "user": "ann"}` + "\n", asJSON + "; charset=UTF-8", "ann"},
		{"user", `{"user": "ann"}`, "", "ann"},
		{"user", `{"user": "ann"}`, "Content-Type: image/png", "ann"},
		{"user", `{"user": "ann"}`, asForm, "ann"},
		{"user", `{"user": "ann"}`, asMultipart, "ann"},
		{"user", `{"user": "ann"}`, asJSON + ";charset=ISO-8859-1\nContent-Encoding: identity", "ann"},
		{"user", `{"user": "ann", "user": "\u0061nn"}`, asJSON, "ann"},
		{"user", `{"user": ["ann"], "other": 1, "other": 2}`, asJSON, "ann"},
		{"user", `{"user": "\ud83d\ude00"}`, asJSON, "😀"},
		{"a.b", `{"a": {"b": true}}`, asJSON, "true"},
		{"a.1.b", `{"a": [{"b": 1}, {"b": 2}]}`, asJSON, "2"},
		{"a.b", `{"a": [{"b": 1}, {"b": 2}, {}]}`, asJSON, "1|2|"},
		{"method", `[{"method": "a"}, {"method": "b"}]`, asJSON, "a|b"},
		{"a", `{"a": {"$ne": 1}}`, asJSON, "{}"},
		{"n", `{"n": [42, 42.0, 4.2e1, 420E-1, 42.00000000000000000001]}`, asJSON, "42"},
		{"n", `{"n": [-0, 0.0, 9007199254740993, 0.5, 1e999]}`, asJSON, "0|9007199254740993|0.5|+Inf"},

		{"user", ``, asJSON + "\nContent-Encoding: gzip", ""},
		{"user", `{"user": null}`, asJSON, ""},
		{"user", `{"user": []}`, asJSON, ""},
		{"user", `"user"`, asJSON, ""},
		{"user", `user=ann`, asForm, ""},
		{"user", "# A title\nText", "", ""},

		{"user", `{"USER": "ann"}`, asJSON, "ann|"},
		{"key", `{"\u212aey": "ann"}`, asJSON, "ann|"},
		{"a.b", `{"A": {"b": 1}}`, asJSON, "1|"},

		{"user", `{"user": "ann", "user": "bob"}`, asJSON, "400"},
		{"user", `{"user": null, "user": "bob"}`, asJSON, "400"},
		{"user", `{"user": "ann", "User": "ann"}`, asJSON, "400"},
		{"user", `{"user": "ann", "uſer": "bob"}`, asJSON, "400"},
		{"user", `{"user\u0000x": "ann", "user": "bob"}`, asJSON, "400"},
		{"a.b", `{"a": {"b": 1}, "a": {"c": 2}}`, asJSON, "400"},
		{"user", `{"user": "ann"} {"user": "bob"}`, "", "400"},
		{"user", `{"user": "ann"} x`, "", "400"},
		{"user", `{"user": "ann", "n": NaN}`, "", "400"},
		{"user", `{user: 'ann'}`, "", "400"},
		{"user", "/* a */ // b\n# c\n" + `{"user": "ann"}`, "", "400"},
		{"user", "{\"user\": \"ann\xff\"}", "", "400"},
		{"user", "\xff\xfe{\x00}\x00", "", "400"},
		{"user", "\x00{\x00}", "", "400"},
		{"user", "\x1f\x8b", asJSON, "400"},
		{"user", `{"user": "bob", "x": "&user=ann&"}`, asForm, "400"},
		{"user.name", `{"user": {"name": "bob"}, "x": "&user%5Bname%5D=ann&"}`, asForm, "400"},
		{"user", `{"user": [[[[[[[[["ann"]]]]]]]]]}`, asJSON, "400"},
		{"user", strings.Repeat("[", 100_000), asJSON, "400"},
		{"n", `{"n": [` + strings.Repeat("1,2,", 6000) + `3]}`, asJSON, "400"},
		{"user", `{"user": "ann"}`, asJSON + "\n" + asForm, "400"},
		{"user", `{"user": "ann"}`, asJSON + "; charset=utf-8; charset=utf-7", "400"},
		{"user", `{"user": "+AGE-nn"}`, asJSON + `; charset="utf-7"`, "415"},
		{"user", `{"user": "é"}`, asJSON + "; charset=iso-8859-1", "415"},
		{"user", `{"user": "ann"}`, asJSON + "\nContent-Encoding: identity\nContent-Encoding: gzip", "415"},
		{"user", `{"user": "ann"}` + strings.Repeat(" ", 1<<20), asJSON, "413"},
	} {
		if got := outcome(Of(c.body).JSON(c.path, headerOf(c.headers), 1<<20)); got != c.want {
			t.Errorf("%s of %.80q with %q is %.80q, want %q", c.path, c.body, c.headers, got, c.want)
		}
	}
}

// parts makes a multipart body of text that starts after "form-data; ", and has a bar for each CRLF.
func parts(text string) string {
	return strings.ReplaceAll(next[1:]+text+"|--B--|", "|", "\r\n")
}

const next = "|--B|Content-Disposition: form-data; "

func TestForm(t *testing.T) {
	for _, c := range []struct{ name, body, query, headers, want string }{
		{"user", "a=1&user=ann+b&c", "", asForm, "ann b"},
		{"user", "%75ser=%61nn&user=ann&x=%zz&y=1&y=2", "user=ann", asForm, "ann"},
		{"user", "user=ann", "", "", "ann"},
		{"user", "user=ann", "", asJSON, "ann"},
		{"user", "user=ann", "", asForm + "; charset=ISO-8859-1", "ann"},
		{"user[name]", "user%5Bname%5D=ann&user%5Bpass%5D=x", "", asForm, "ann"},
		{"id[1]", "id[0]=a&id[1]=b", "", asForm, "b"},
		{"user", "users=ann&_user=bob", "", asForm, ""},
		{"user", `{"user": "ann"}`, "", asJSON, ""},

		{"user", "User=ann", "", asForm, "ann|"},
		{"user", "user[]=ann", "", asForm, "ann|"},
		{"user", "user[0]=ann", "", asForm, "ann|"},
		{"user_name", "+user.name=ann", "", asForm, "ann|"},
		{"user", "a=1;user=ann", "", asForm, "ann|"},
		{"user", "", "user=ann", "", "ann|"},

		{"user", "user=ann&user=bob", "", asForm, "400"},
		{"user", "user=&user=bob", "", asForm, "400"},
		{"user", "user=ann&USER=ann", "", asForm, "400"},
		{"user", "user=bob&user%00%zz=ann", "", asForm, "400"},
		{"user", "user=bob&[user]=ann", "", asForm, "400"},
		{"user", "user=bob&%u0075ser=ann", "", asForm, "400"},
		{"user", "user=ann;x=1", "", asForm, "400"},
		{"user", "user=%u0061nn", "", asForm, "400"},
		{"user", "user=bob", "user=ann", asForm, "400"},
		{"user", `{"user": "ann", "x": "&user=bob&"}`, "", asJSON, "400"},
		{"user", "user=ann", "", asForm + "; charset=ibm037", "415"},
		{"user", "user=ann", "", asForm + "\nContent-Encoding: br", "415"},

		{"user", parts(`name="file"; filename="a \"b\" name=c.txt"||x` + next + `name="user"||ann`), "", asMultipart, "ann"},
		{"user", parts(`name=user|Content-Type: text/plain; charset=utf-8|Content-Transfer-Encoding: 8bit||ann`), "", `Content-Type: Multipart/Form-Data; charset=UTF-8; boundary="B"`, "ann"},
		{"user", parts(`name=file; filename=a.txt; filename*=utf-8''a.txt||&user=ann&`), "", asMultipart, ""},
		{"user", parts(`name="user"; filename=""||ann`), "", asMultipart, "ann|"},
		{"user", parts(`name="user"||ann` + next + `name="user"||bob`), "", asMultipart, "400"},
		{"user", parts(`name="user"||ann`), "user=bob", asMultipart, "400"},
		{"user", parts(`name="x"; name="user"||ann`), "", asMultipart, "400"},
		{"user", parts(`name="x"; name*=utf-8''user||ann`), "", asMultipart, "400"},
		{"user", parts(`name="\user"||ann`), "", asMultipart, "400"},
		{"user", parts(`name='user'||ann`), "", asMultipart, "400"},
		{"user", parts(`name="x"; filename="; name=user"||ann`), "", asMultipart, "400"},
		{"user", parts(`name="x"|Content-Disposition: form-data; name="user"||ann`), "", asMultipart, "400"},
		{"user", parts(`name="x"|X: Content-Disposition: form-data; name="user"||ann`), "", asMultipart, "400"},
		{"user", parts(`name="user"||bob`) + parts(`name="user"||ann`), "", asMultipart, "400"},
		{"user", parts("name=\"x\"||1\n--B\nContent-Disposition: form-data; name=\"user\"\n\nann"), "", asMultipart, "400"},
		{"user", strings.TrimSuffix(parts(`name="user"||ann`), "--B--\r\n"), "", asMultipart, "400"},
		{"user", "user=ann", "", asMultipart, "400"},
		{"user", parts(`name="user"||ann`), "", asMultipart + "; boundary=C", "400"},
		{"user", parts(`name="user"||ann`), "", asMultipart + "; boundary*=utf-8''C", "400"},
		{"user", parts(`name="user"||ann`), "", "Content-Type: multipart/form-data; xboundary=C; boundary=B", "400"},
		{"user", parts(`name="user"||ann`), "", asForm + ", multipart/form-data; boundary=B", "400"},
		{"user", parts(`name="user"|Content-Transfer-Encoding: quoted-printable||=61nn`), "", asMultipart, "415"},
		{"user", parts("name=\"user\"|Content-Type: text/plain; charset=utf-16||a\x00"), "", asMultipart, "415"},
		{"user", parts(`name="_charset_"||utf-7` + next + `name="user"||+AGE-nn`), "", asMultipart, "415"},
	} {
		if got := outcome(Of(c.body).Form(c.name, c.query, headerOf(c.headers), 1<<20)); got != c.want {
			t.Errorf("%s of %q?%s with %q is %q, want %q", c.name, c.body, c.query, c.headers, got, c.want)
		}
	}
}

// agrees reports whether what an application finds is refused, or is among the values.
func agrees(found string, values Values, err *Error) bool {
	return err != nil || found == "" || slices.Contains(values.Texts, found)
}

func FuzzJSONAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{`{"key":"a"}`, `{"KEY":"a","key":"b"}`, `{"\u212aey":"\n"} x`, `[{"key":[1]}]`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		values, err := Of(body).JSON("key", nil, 1<<20)
		var decoded struct{ Key string }
		_ = json.NewDecoder(strings.NewReader(body)).Decode(&decoded) // a careless application goes on
		// Parsers replace half of a surrogate pair in different ways.
		if !strings.Contains(decoded.Key, "\ufffd") && !agrees(decoded.Key, values, err) {
			t.Errorf("encoding/json finds %q, and the rules %q", decoded.Key, values.Texts)
		}
	})
}

func FuzzFormAgreesWithNetHTTP(f *testing.F) {
	for _, seed := range []string{"user=a&user=b", "%75ser=a+b;c", parts(`name="user"||ann` + next + `name=x||1`)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		pairs, _ := url.ParseQuery(body)
		if values, err := Of(body).Form("user", "", headerOf(asForm), 1<<20); !agrees(pairs.Get("user"), values, err) {
			t.Errorf("net/url finds %q, and the rules %q", pairs["user"], values.Texts)
		}
		values, err := Of(body).Form("user", "", headerOf(asMultipart), 1<<20)
		if form, broken := multipart.NewReader(bytes.NewBufferString(body), "B").ReadForm(1 << 30); broken == nil {
			if found := url.Values(form.Value).Get("user"); !agrees(found, values, err) {
				t.Errorf("mime/multipart finds %q, and the rules %q", found, values.Texts)
			}
		}
	})
}
