package slurmrest

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/slurm"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

var specificationPaths = [...]string{"/openapi/v3", "/openapi.json", "/openapi"}

// specification is the OpenAPI document, which is made when it is first asked for.
var specification = sync.OnceValue(func() []byte {
	paths, parsers := map[string]object{}, []string{slurmjson.FormerParser, slurmjson.DataParser}
	for _, parser := range parsers {
		for _, r := range routes() {
			if !r.in(parser) {
				continue
			}
			method, root, rest := r.parts()
			path := "/" + root + "/" + parser + "/" + rest
			if paths[path] == nil {
				paths[path] = object{}
			}
			paths[path][strings.ToLower(method)] = r.operation(parser)
		}
	}
	header := func(name string) object { return object{"type": "apiKey", "in": "header", "name": name} }
	none := []string{}
	text, _ := json.Marshal(object{ // it is all maps and text
		"openapi": "3.0.3",
		"info": object{
			"title": "Slurm's REST API, as Sluice " + api.Version + " serves it", "version": "Slurm-" + slurm.Version,
			"x-slurm": object{
				"release": slurm.Version, "openapi": []string{"openapi/slurmctld", "openapi/slurmdbd"},
				"data_parsers": []object{{"plugin": parsers[0], "flags": none}, {"plugin": parsers[1], "flags": none}},
			},
		},
		"servers":  []object{{"url": "/"}},
		"paths":    paths,
		"security": []object{{"user": none, "token": none}, {"token": none}, {"bearerAuth": none}},
		"components": object{"securitySchemes": object{
			"user": header("X-SLURM-USER-NAME"), "token": header("X-SLURM-USER-TOKEN"),
			"bearerAuth": object{"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
		}},
	})
	return text
})

func content(schema object) object { return object{"application/json": object{"schema": schema}} }

func typed(name string) object { return object{"type": name} }

func (r *route) operation(parser string) object {
	_, root, rest := r.parts()
	parameters := []object{}
	if _, name, has := strings.Cut(rest, "{"); has {
		name, _, _ = strings.Cut(name, "}")
		parameters = append(parameters, object{"name": name, "in": "path", "required": true, "schema": typed("string")})
	}
	for _, f := range r.query {
		schema := typed(format.Either(f.kind == boolean, "boolean", "string"))
		parameters = append(parameters, object{"name": f.path, "in": "query", "schema": schema})
	}
	o := object{
		"operationId": root + "_" + strings.ReplaceAll(parser, ".", "") + "_" + r.id,
		"summary":     r.summary, "tags": []string{root}, "parameters": parameters,
		"responses": object{
			"200":     object{"description": "The answer", "content": content(replySchema(r.sample(), parser))},
			"default": object{"description": "A refusal, in errors", "content": content(replySchema(document{}, parser))},
		},
	}
	if r.body != nil {
		o["requestBody"] = object{"content": content(requestSchema(r.body))}
	}
	return o
}

func requestSchema(table []field) object {
	root := object{"type": "object", "properties": object{}}
	for _, f := range table {
		if f.kind == derived {
			continue
		}
		properties, names := root["properties"].(object), strings.Split(f.path, ".")
		for _, name := range names[:len(names)-1] {
			if properties[name] == nil {
				properties[name] = object{"type": "object", "properties": object{}}
			}
			properties = properties[name].(object)["properties"].(object)
		}
		properties[names[len(names)-1]] = f.schema()
	}
	return root
}

func (f field) schema() object {
	listOf := func(items object) object { return object{"type": "array", "items": items} }
	optional := func(name string) object {
		members := object{"set": typed("boolean"), "infinite": typed("boolean"), "number": typed(name)}
		return object{"type": "object", "properties": members}
	}
	switch f.kind {
	case boolean:
		return typed("boolean")
	case whole:
		return typed("integer")
	case number, moment:
		return optional("integer")
	case decimal:
		return optional("number")
	case list:
		return listOf(typed("string"))
	case tresList:
		return listOf(requestSchema([]field{{path: "type"}, {path: "name"}, {path: "count", kind: whole}}))
	case records:
		return listOf(requestSchema(f.fields))
	case record:
		return requestSchema(f.fields)
	}
	return typed("string")
}

func replySchema(sample document, parser string) object {
	var text bytes.Buffer
	reply := &slurmjson.Reply{
		Origin: slurmjson.Origin{Command: []string{""}}, Parser: parser, Shape: shapeFor(parser),
		Errors: []slurmjson.Error{{}}, Warnings: []slurmjson.Warning{{}},
	}
	_ = sample.WriteReply(&text, reply) // a buffer takes everything
	var decoded any
	decoder := json.NewDecoder(&text)
	decoder.UseNumber()
	_ = decoder.Decode(&decoded) // it was just written
	return schemaOf([]any{decoded})
}

// schemaOf returns a schema that fits all the examples of a value. With none, it fits anything.
func schemaOf(examples []any) object {
	schema, members := object{}, map[string][]any{}
	var elements []any
	for _, example := range examples {
		switch e := example.(type) {
		case nil:
			schema["nullable"] = true
		case bool:
			schema["type"] = "boolean"
		case string:
			schema["type"] = "string"
		case json.Number:
			schema["type"] = format.Either(strings.Contains(e.String(), "."), "number", "integer")
			schema["format"] = format.Either(strings.Contains(e.String(), "."), "double", "int64")
		case []any:
			schema["type"], elements = "array", slices.Concat(elements, e)
		case object:
			schema["type"] = "object"
			for key, member := range e {
				members[key] = append(members[key], member)
			}
		}
	}
	switch schema["type"] {
	case "array":
		schema["items"] = schemaOf(elements)
	case "object":
		properties := object{}
		for key, member := range members {
			properties[key] = schemaOf(member)
		}
		schema["properties"] = properties
	}
	return schema
}
