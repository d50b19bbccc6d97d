// Package users looks up accounts as the system does, LDAP and SSSD included.
// Without cgo os/user reads only the local files, so the rest is asked of getent.
package users

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const namesPerLookup = 500

// ErrUnknown is the system's answer that it has no such entry. A name service that is down, as SSSD may be, answers the same.
var ErrUnknown = errors.New("the name service has no such entry")

// User is an entry of the password database.
type User struct {
	Name        string
	UID, GID    uint32
	Home, Shell string
}

// Lookup returns the user with that id. With an error, which may be ErrUnknown, it returns one named by the number.
func Lookup(uid uint32) (User, error) {
	user, err := passwd(number(uid), idColumn)
	if err != nil {
		user = User{Name: number(uid), UID: uid, GID: uid, Home: "/", Shell: "/bin/sh"}
	}
	return user, err
}

// ByID is Lookup for those who can do without an answer, as they must in a container whose user has no entry.
func ByID(uid uint32) (User, bool) {
	user, err := Lookup(uid)
	return user, err == nil
}

// Gone reports whether the system says, as of now, that it has no such user.
func Gone(uid uint32) bool {
	forgetIfFound(query{"passwd", number(uid)})
	_, err := Lookup(uid)
	return errors.Is(err, ErrUnknown)
}

// ByName returns the user that a name or a number stands for.
func ByName(name string) (User, bool) {
	if uid, ok := parse(name); ok {
		user, _ := ByID(uid)
		return user, true
	}
	user, err := passwd(name, nameColumn)
	return user, err == nil
}

// Aliases returns the system's own name for each of these that it knows by another, as a directory may add a domain to jdoe.
func Aliases(names []string) map[string]string {
	aliases := map[string]string{}
	for some := range slices.Chunk(names, namesPerLookup) {
		// An entry does not say which name it answers. But mostly each has a name that was asked, and then one call will do.
		rest, unclaimed := slices.Clone(some), false
		for _, fields := range entries(some) {
			if i := slices.Index(rest, fields[nameColumn]); i >= 0 {
				rest = slices.Delete(rest, i, i+1)
			} else {
				unclaimed = true
			}
		}
		if !unclaimed {
			continue
		}
		for _, name := range rest {
			if user, err := passwd(name, nameColumn); err == nil && user.Name != name {
				aliases[name] = user.Name
			}
		}
	}
	return aliases
}

// entries looks up many users in one call, and leaves out those who are not found.
func entries(names []string) (found [][]string) {
	out, _ := run("getent", append([]string{"--", "passwd"}, names...)...) // it fails if any is unknown, and prints the rest
	for line := range strings.Lines(out) {
		if fields := strings.Split(line, ":"); len(fields) > 4 {
			found = append(found, fields)
		}
	}
	return found
}

// WithAliases adds to some users' names those that the system knows them by, which is how records name them.
func WithAliases(names []string) []string {
	return slices.AppendSeq(slices.Clip(names), maps.Values(Aliases(names)))
}

// FullNames returns the real names of those users whom the system knows, in few lookups.
func FullNames(names []string) map[string]string {
	full := map[string]string{}
	for some := range slices.Chunk(names, namesPerLookup) {
		for _, fields := range entries(some) {
			full[fields[nameColumn]], _, _ = strings.Cut(fields[4], ",")
		}
	}
	return full
}

// GroupName returns a group's name, or its number if it has none.
func GroupName(gid uint32) string {
	if fields, err := entry("group", number(gid), idColumn); err == nil {
		return fields[0]
	}
	return number(gid)
}

// GroupID returns the group that a name or a number stands for.
func GroupID(name string) (uint32, bool) {
	if gid, ok := parse(name); ok {
		return gid, true
	}
	if fields, err := entry("group", name, nameColumn); err == nil {
		return parse(fields[idColumn])
	}
	return 0, false
}

// Groups returns all the groups of a user. One that the system does not know has none.
func Groups(uid uint32) ([]uint32, error) {
	user, err := Lookup(uid)
	if errors.Is(err, ErrUnknown) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	words, err := cached(query{"id", user.Name}, func() ([]string, error) {
		out, err := run("id", "-G", "--", user.Name)
		return strings.Fields(out), err
	})
	var gids []uint32
	for _, word := range words {
		if gid, ok := parse(word); ok {
			gids = append(gids, gid)
		}
	}
	return gids, err
}

// GroupsAmong returns those of the named groups that a user is in. A group may have several names, so it compares their ids.
func GroupsAmong(uid uint32, names []string) ([]string, error) {
	gids, err := Groups(uid)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		gid, known := GroupID(name)
		return !known || !slices.Contains(gids, gid)
	}), err
}

func passwd(key string, column int) (User, error) {
	fields, err := entry("passwd", key, column)
	if err != nil {
		return User{}, err
	}
	if len(fields) >= 7 {
		uid, uidOK := parse(fields[2])
		if gid, gidOK := parse(fields[3]); uidOK && gidOK {
			return User{Name: fields[0], UID: uid, GID: gid, Home: fields[5], Shell: fields[6]}, nil
		}
	}
	return User{}, fmt.Errorf("the entry of user %s is malformed", key)
}

func number(id uint32) string { return strconv.FormatUint(uint64(id), 10) }

func parse(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil
}
