package slurmrest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

type (
	document = slurmjson.Document
	object   = slurmjson.Object
)

// kind is the type of a field. As in slurmrestd, a number may come as a string and a list as one item.
type kind uint8

const (
	text kind = iota
	// name is text that names one record, and so has no comma.
	name
	boolean
	whole
	// number and decimal may be Slurm's object of "set", "infinite" and "number".
	number
	decimal
	// moment is seconds since 1970, or a time as the commands take it.
	moment
	list
	// tresList is a list of Slurm's objects of "type", "name" and "count".
	tresList
	// records is a list of objects, and record one object, with fields of their own.
	records
	record
	// derived is what a reply has and a request cannot set. It is passed over, so that a record can be read and sent back.
	derived
)

// field is a row of a table of parameters, or of the members of a body.
type field struct {
	// path has dots between the names of nested objects.
	path string
	kind kind
	// key is the field's name in a command's language. A field with none is read by its operation.
	key string
	// spell turns the value into that language, where the two differ.
	spell  func(value) (string, error)
	fields []field
}

// value is what a request gave for a field.
type value struct {
	*field
	// source is where it stood, as in "#/job/name/".
	source string
	// items has one element for text or a number, and "yes" or "no" for a boolean.
	items    []string
	infinite bool
	records  []values
}

type values []value

// get returns the value at a path. If none was given, it has no items and a nil field.
func (all values) get(path string) value {
	if i := slices.IndexFunc(all, func(v value) bool { return v.path == path }); i >= 0 {
		return all[i]
	}
	return value{}
}

func (v value) given() bool  { return v.field != nil }
func (v value) text() string { return strings.Join(v.items, ",") }
func (v value) on() bool     { return v.text() == "yes" }

func (v value) integer() int64 {
	n, _ := strconv.ParseInt(v.text(), 10, 64) // it was checked when it was read
	return n
}

// split returns the items of a list, each of which may be several with commas between.
func (v value) split() []string { return format.SplitList(v.text()) }

func (v value) refusef(kind fault.Kind, format string, args ...any) error {
	return fieldError{v.source, fault.Hintf(kind, "%s: %s", v.path, fmt.Sprintf(format, args...))}
}

// word returns the value in a command's language, whose word for no limit is given.
func (v value) word(unlimited string) (string, error) {
	switch {
	case v.infinite:
		return unlimited, nil
	case v.spell != nil:
		return v.spell(v)
	}
	return v.text(), nil
}

// words returns Key=value for each value whose field has a key.
func (all values) words(unlimited string) (words []string, _ error) {
	for _, v := range all {
		if v.key == "" {
			continue
		}
		word, err := v.word(unlimited)
		if err != nil {
			return nil, err
		}
		words = append(words, v.key+"="+word)
	}
	return words, nil
}

func (c *call) readQuery() (values, error) {
	parameters, err := url.ParseQuery(c.request.URL.RawQuery)
	if err != nil {
		return nil, fault.Hintf(badQuery, "%v", err)
	}
	o := object{}
	for key, given := range parameters {
		o[key] = strings.Join(given, ",")
		isSwitch := func(f field) bool { return f.path == key && f.kind == boolean }
		if o[key] == "" && slices.ContainsFunc(c.route.query, isSwitch) {
			o[key] = true
		}
	}
	return c.read(o, "#/", "", c.route.query)
}

func (c *call) readBody(data []byte) (values, error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, nil
	}
	var o object
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&o); err != nil {
		return nil, fault.Hintf(badJSON, "the body must be one JSON object: %v", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, fault.Hintf(badJSON, "the body goes on after its JSON object")
	}
	return c.read(o, "#/", "", c.route.body)
}

// read returns the members of an object whose fields' paths begin with prefix, and warns of those that are in no row.
func (c *call) read(o object, source, prefix string, table []field) (all values, _ error) {
	for _, key := range slices.Sorted(maps.Keys(o)) {
		path, member := prefix+key, o[key]
		at := fmt.Sprintf("%s%.100s/", source, key)
		i := slices.IndexFunc(table, func(f field) bool { return f.path == path })
		inner, isObject := member.(object)
		switch {
		case member == nil || i >= 0 && table[i].kind == derived:
		case i >= 0:
			v := value{field: &table[i], source: at}
			if set, err := c.convert(&v, member); err != nil {
				return nil, err
			} else if set {
				all = append(all, v)
			}
		case isObject && slices.ContainsFunc(table, func(f field) bool { return strings.HasPrefix(f.path, path+".") }):
			nested, err := c.read(inner, at, path+".", table)
			if err != nil {
				return nil, err
			}
			all = append(all, nested...)
		case !saysNothing(member):
			c.warnf(at, "Ignoring field %.100q, which has no effect here", path)
		}
	}
	return all, nil
}

// saysNothing reports whether a member is as a client leaves one that it does not use.
func saysNothing(member any) bool {
	switch m := member.(type) {
	case []any:
		return len(m) == 0
	case object:
		_, isNumber := m["set"]
		return isNumber && m["set"] == false || !slices.ContainsFunc(slices.Collect(maps.Values(m)), func(inner any) bool {
			return !saysNothing(inner)
		})
	}
	return member == nil || member == "" || member == false || member == json.Number("0")
}

// convert fills v in from JSON, and reports whether that sets it.
func (c *call) convert(v *value, member any) (set bool, err error) {
	elements, isList := member.([]any)
	if !isList {
		elements = []any{member}
	} else if !slices.Contains([]kind{list, tresList, records}, v.kind) {
		return false, v.refusef(badType, "it takes one value, not a list")
	}
	for i, element := range elements {
		o, isObject := element.(object)
		var item string
		switch {
		case isObject && (v.kind == records || v.kind == record):
			source := format.Either(isList, fmt.Sprintf("%s[%d]/", strings.TrimSuffix(v.source, "/"), i), v.source)
			fields, err := c.read(o, source, "", v.fields)
			if err != nil {
				return false, err
			}
			v.records = append(v.records, fields)
			continue
		case isObject && v.kind == tresList:
			item, err = tresText(o)
		case isObject && slices.Contains([]kind{whole, number, decimal, moment}, v.kind):
			// The schema requires no member, so a number with no "set" is set.
			if v.infinite = o["infinite"] == true; v.infinite || o["set"] == false || len(o) == 0 {
				return v.infinite, nil
			}
			item, err = v.scalar(o["number"])
		default:
			item, err = v.scalar(element)
		}
		if err != nil {
			return false, v.refusef(badType, "%v", err)
		}
		v.items = append(v.items, item)
	}
	// Slurm's own marks for a number that is not set and for no limit, which clients send back.
	if v.kind == whole || v.kind == number {
		v.infinite = v.integer() == math.MaxUint32 || v.kind == number && v.integer() == -1
		return v.integer() != math.MaxUint32-1, nil
	}
	return true, nil
}

func (f *field) scalar(element any) (item string, err error) {
	switch e := element.(type) {
	case string:
		item = e
	case json.Number:
		item = e.String()
	case bool:
		item = strconv.FormatBool(e)
	default:
		return "", errors.New("it takes " + f.kind.noun())
	}
	switch f.kind {
	case boolean:
		on := slices.Contains([]string{"true", "yes", "1"}, strings.ToLower(item))
		if on || slices.Contains([]string{"false", "no", "0"}, strings.ToLower(item)) {
			return format.Either(on, "yes", "no"), nil
		}
	case whole, number:
		if slices.Contains([]string{"infinite", "infinity", "unlimited"}, strings.ToLower(item)) {
			return strconv.Itoa(math.MaxUint32), nil
		}
		if n, err := strconv.ParseInt(strings.TrimSuffix(item, ".0"), 10, 64); err == nil {
			return strconv.FormatInt(n, 10), nil
		}
	case decimal:
		if _, err := strconv.ParseFloat(item, 64); err == nil {
			return item, nil
		}
	case moment:
		if n, err := strconv.ParseInt(item, 10, 64); err == nil && n > math.MaxInt32 { // which is as far as "uts" goes
			return time.Unix(n, 0).Format("2006-01-02T15:04:05"), nil
		} else if err == nil && n > 0 {
			return "uts" + item, nil
		}
		return item, nil
	case name:
		if !strings.ContainsAny(item, `,'"`) {
			return item, nil
		}
	case text, list:
		return item, nil
	}
	return "", fmt.Errorf("it takes %s, and %.40q is not", f.kind.noun(), item)
}

func (k kind) noun() string {
	return [...]string{
		text: "a string", name: "one name", boolean: "true or false", whole: "a whole number", number: "a whole number",
		decimal: "a number", moment: "a time", list: "a list of strings", tresList: "a list of objects with a type and a count",
		records: "a list of objects", record: "an object",
	}[k]
}

// tresText writes one of Slurm's objects for an amount as in "gres/gpu=2".
func tresText(o object) (string, error) {
	resource, _ := o["type"].(string)
	count, counted := o["count"].(json.Number)
	if subtype, _ := o["name"].(string); resource != "" && subtype != "" {
		resource += "/" + subtype
	}
	if resource == "" || !counted || strings.ContainsAny(resource, ",=") {
		return "", errors.New("it takes " + tresList.noun())
	}
	return resource + "=" + count.String(), nil
}

// renamed returns the spell of a list of flags. pairs has blanks between FLAG=WORD; a FLAG alone is its own word, and one
// with an empty word says nothing.
func renamed(pairs string) func(value) (string, error) {
	return func(v value) (string, error) {
		var words []string
		for _, flag := range v.split() {
			word, err := rename(v, pairs, flag)
			if err != nil {
				return "", err
			} else if word != "" {
				words = append(words, word)
			}
		}
		return strings.Join(words, ","), nil
	}
}

func rename(v value, pairs, flag string) (string, error) {
	var known []string
	for pair := range strings.FieldsSeq(pairs) {
		from, word, differs := strings.Cut(pair, "=")
		if strings.EqualFold(from, flag) {
			return format.Either(differs, word, from), nil
		}
		known = append(known, from)
	}
	return "", v.refusef(badFlag, "%.40q is not one of %s", flag, strings.Join(known, ", "))
}

// inSeconds spells a count of seconds, where a command would read a bare number as minutes.
func inSeconds(v value) (string, error) { return "0:" + v.text(), nil }
