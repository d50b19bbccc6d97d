// Package users looks up accounts as the system does, LDAP and SSSD included.
// Without cgo os/user reads only the local files, so the rest is asked of getent.
package users

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	lookupTimeout  = 10 * time.Second
	cacheLife      = time.Minute
	namesPerLookup = 500
)

// User is an entry of the password database.
type User struct {
	Name        string
	UID, GID    uint32
	Home, Shell string
}

// ByID returns the user with that id. One that the system does not know, as is
// common in containers, is named by its number and reported as not found.
func ByID(uid uint32) (User, bool) {
	if user, ok := passwd(number(uid), 2); ok {
		return user, true
	}
	return User{Name: number(uid), UID: uid, GID: uid, Home: "/", Shell: "/bin/sh"}, false
}

// ByName returns the user that a name or a number stands for.
func ByName(name string) (User, bool) {
	if uid, ok := parse(name); ok {
		user, _ := ByID(uid)
		return user, true
	}
	return passwd(name, 0)
}

// FullNames returns the real names of those users whom the system knows, in few lookups.
func FullNames(names []string) map[string]string {
	full := map[string]string{}
	for some := range slices.Chunk(names, namesPerLookup) {
		for line := range strings.Lines(run("getent", append([]string{"--", "passwd"}, some...)...)) {
			if fields := strings.Split(line, ":"); len(fields) > 4 {
				full[fields[0]], _, _ = strings.Cut(fields[4], ",")
			}
		}
	}
	return full
}

// GroupName returns a group's name, or its number if it has none.
func GroupName(gid uint32) string {
	if fields := entry("group", number(gid), 2); fields != nil {
		return fields[0]
	}
	return number(gid)
}

// GroupID returns the group that a name or a number stands for.
func GroupID(name string) (uint32, bool) {
	if gid, ok := parse(name); ok {
		return gid, true
	}
	if fields := entry("group", name, 0); fields != nil {
		return parse(fields[2])
	}
	return 0, false
}

// Groups returns all the groups of a user.
func Groups(uid uint32) []uint32 {
	var gids []uint32
	for _, word := range cached(query{"id", number(uid)}, func() []string {
		user, _ := ByID(uid)
		return strings.Fields(run("id", "-G", "--", user.Name))
	}) {
		if gid, ok := parse(word); ok {
			gids = append(gids, gid)
		}
	}
	return gids
}

func passwd(key string, column int) (User, bool) {
	fields := entry("passwd", key, column)
	if len(fields) < 7 {
		return User{}, false
	}
	uid, uidOK := parse(fields[2])
	gid, gidOK := parse(fields[3])
	return User{Name: fields[0], UID: uid, GID: gid, Home: fields[5], Shell: fields[6]}, uidOK && gidOK
}

// entry returns the fields of the database's line that has key in the given column.
func entry(database, key string, column int) []string {
	match := func(text string) []string {
		for line := range strings.Lines(text) {
			if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) > 2 && fields[column] == key {
				return fields
			}
		}
		return nil
	}
	return cached(query{fmt.Sprint(database, column), key}, func() []string {
		local, _ := os.ReadFile("/etc/" + database) // getent answers if the file cannot
		if fields := match(string(local)); fields != nil {
			return fields
		}
		return match(run("getent", "--", database, key))
	})
}

// run returns what a lookup printed, which is nothing for an unknown name.
func run(program string, args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	out, _ := exec.CommandContext(ctx, program, args...).Output()
	return string(out)
}

type query struct{ database, key string }

var cache struct {
	sync.Mutex
	answers map[query]func() []string
	expires time.Time
}

// cached shares one lookup among concurrent callers, and forgets all answers now and then.
func cached(q query, lookup func() []string) []string {
	cache.Lock()
	if now := time.Now(); now.After(cache.expires) {
		cache.answers, cache.expires = map[query]func() []string{}, now.Add(cacheLife)
	}
	answer, ok := cache.answers[q]
	if !ok {
		answer = sync.OnceValue(lookup)
		cache.answers[q] = answer
	}
	cache.Unlock()
	return answer()
}

func number(id uint32) string { return strconv.FormatUint(uint64(id), 10) }

func parse(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil
}
