// Package slurmrest is the API of Slurm's slurmrestd, on the port of the JSON API.
//
// It decides nothing. A request's fields become the words of sbatch, scontrol or sacctmgr, which the packages of those commands
// read. The calls that result go to the leader with the caller's own token, so rights, PrivateData and limits are as for any
// other call. The views of --json word the answer. routes.go lists the operations, and /openapi/v3 is made from the same tables.
package slurmrest

import (
	"bufio"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/net/apitoken"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/intake"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

// Options is what a Server needs from its controller.
type Options struct {
	// Cluster serves our own API, as the leader or by passing each call on to it.
	Cluster     http.Handler
	ClusterName func() string
	// Host is the name of this machine.
	Host string
	Log  *slog.Logger
}

// Server is a gateway.Guest.
type Server struct {
	Options
	intake *intake.Intake
}

// New returns a server.
func New(options Options) *Server {
	return &Server{options, intake.New(intake.Options{Sender: func(ctx context.Context) string {
		from, _ := auth.CallerFrom(ctx)
		return strconv.FormatUint(uint64(from.UID), 10)
	}})}
}

// Serves reports whether a path is under one of slurmrestd's roots.
func (*Server) Serves(path string) bool {
	root, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return slices.Contains([]string{"slurm", "slurmdb", "util", "openapi", "openapi.json"}, root)
}

// call is one request, and what has been found to say about it.
type call struct {
	*Server
	ctx     context.Context
	request *http.Request
	token   *hostpb.UserToken
	now     time.Time
	// route is nil if the path has none. operand is what stood for the route's {parameter}.
	route       *route
	operand     string
	query, body values
	// changes counts the calls that were made to change something.
	changes int
	// knownUsers holds the users that have associations, once that has been asked.
	knownUsers map[string]bool

	reply  slurmjson.Reply
	status int
}

func (s *Server) newCall(ctx context.Context, r *http.Request) *call {
	c := &call{Server: s, ctx: ctx, request: r, now: time.Now(), status: http.StatusOK}
	c.route, c.reply.Parser, c.operand = findRoute(r.Method, r.URL.Path)
	c.reply.Source = r.RemoteAddr
	if c.route != nil {
		c.reply.Plugin, c.reply.Shape = c.route.plugin(), shapeFor(c.reply.Parser)
	}
	return c
}

// Refuse answers a request that the gateway turned away.
func (s *Server) Refuse(w http.ResponseWriter, r *http.Request, code connect.Code, err error) {
	c := s.newCall(r.Context(), r)
	c.fail(connect.NewError(code, err))
	if code == connect.CodeUnauthenticated && apitoken.Find(r.Header) == "" {
		c.status = http.StatusUnauthorized
	}
	c.write(w, c.route.blank())
}

// Serve answers a request whose token is good.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, token *hostpb.UserToken) {
	if r.Method == http.MethodGet && slices.Contains(specificationPaths[:], strings.TrimSuffix(r.URL.Path, "/")) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(specification()) // the caller has gone
		return
	}
	ctx, cancel := context.WithCancel(r.Context()) // which ends any stream that is left open
	defer cancel()
	c := s.newCall(ctx, r)
	user, _ := users.ByID(token.Uid)
	c.token, c.reply.User, c.reply.Group, c.reply.Cluster = token, user.Name, users.GroupName(token.Gid), s.ClusterName()
	document, err := c.serve(w)
	if err != nil {
		c.fail(err)
		document = c.route.blank()
	}
	c.write(w, document)
}

func (c *call) serve(w http.ResponseWriter) (none document, _ error) {
	data, release, err := c.intake.ReadJSON(c.ctx, w, c.request)
	if err != nil {
		return none, err
	}
	defer release()
	if c.route == nil {
		return none, fault.Hintf(noOperation, "the versions are %s and %s, and /openapi/v3 lists their operations",
			slurmjson.FormerParser, slurmjson.DataParser)
	}
	if c.query, err = c.readQuery(); err != nil {
		return none, err
	}
	if c.body, err = c.readBody(data); err != nil {
		return none, err
	}
	return c.route.serve(c)
}

func (c *call) write(w http.ResponseWriter, d document) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(c.status)
	if c.status == http.StatusNotModified {
		return
	}
	out := bufio.NewWriterSize(w, 64<<10)
	if d.WriteReply(out, &c.reply) == nil {
		_ = out.Flush() // the caller has gone
	}
}
