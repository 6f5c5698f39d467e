package frameworks

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
)

func init() { gin.SetMode(gin.TestMode) }

func TestTheManualQuotesTheRecipes(t *testing.T) {
	testenv.Quotes(t, "docs/recipes/frameworks.md", "go", "e2e/frameworks/recipes_test.go")
}

// wanted is the status that a test asks the handler for.
func wanted(r *http.Request) int {
	status, _ := strconv.Atoi(r.URL.Query().Get("status"))
	return status
}

// plainGin is the adapter that is usually written, which knows nothing of statuses.
func plainGin(limit middleware) gin.HandlerFunc {
	return func(c *gin.Context) {
		limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { c.Next() })).ServeHTTP(c.Writer, c.Request)
		c.Abort()
	}
}

func ginWith(handlers ...gin.HandlerFunc) http.Handler {
	router := gin.New()
	router.POST("/login", handlers...)
	return router
}

func echoLogin(c echo.Context) error {
	if status := wanted(c.Request()); status != http.StatusOK {
		return echo.NewHTTPError(status)
	}
	return c.NoContent(http.StatusOK)
}

var routers = map[string]func(middleware) http.Handler{
	"chi": func(limit middleware) http.Handler {
		return chiRouter(limit, func(w http.ResponseWriter, r *http.Request) {
			if wanted(r) != http.StatusOK {
				w.WriteHeader(wanted(r))
			}
		})
	},
	"echo": func(limit middleware) http.Handler { return echoRouter(limit, echoLogin) },
	"echo 5": func(limit middleware) http.Handler {
		router := echo5.New()
		router.Use(echo5.WrapMiddleware(limit))
		router.POST("/login", func(c *echo5.Context) error {
			if status := wanted(c.Request()); status != http.StatusOK {
				return echo5.NewHTTPError(status, "no")
			}
			return c.JSON(http.StatusOK, "welcome")
		})
		return router
	},
	"around echo": func(limit middleware) http.Handler {
		router := echo.New()
		router.POST("/login", echoLogin)
		return limit(router)
	},
	"gin, with a status only": func(limit middleware) http.Handler {
		return ginRouter(limit, func(c *gin.Context) { c.Status(wanted(c.Request)) })
	},
	"gin, aborting": func(limit middleware) http.Handler {
		return ginRouter(limit, func(c *gin.Context) { c.AbortWithStatusJSON(wanted(c.Request), "text") })
	},
	"a plain gin adapter": func(limit middleware) http.Handler {
		return ginWith(plainGin(limit), func(c *gin.Context) { c.String(wanted(c.Request), "text") })
	},
	"around gin": func(limit middleware) http.Handler {
		return limit(ginWith(func(c *gin.Context) { c.Status(wanted(c.Request)) }))
	},
}

// serve returns a function that sends one login for each status, and gives those that came back.
func serve(t *testing.T, router func(middleware) http.Handler) func(statuses ...int) []int {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte(`
version: 1
rules:
  - {name: login, key: ip, rate: 3/hour, count_status: [401], block_for: 15m}
  - {name: open, algorithm: concurrency, max: 5}`))
	if err != nil {
		t.Fatal(err)
	}
	limiter := headgate.New(headgate.Config{})
	server := httptest.NewServer(router(httplimit.Policy(limiter, p)))
	post := func(status int) (int, string) {
		response, err := server.Client().Post(server.URL+"/login?status="+strconv.Itoa(status), "", nil)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return response.StatusCode, strings.Join(response.Header.Values("RateLimit"), "")
	}
	t.Cleanup(func() {
		defer limiter.Close()
		defer server.Close()
		testenv.Await(t, "every slot to be free", func() bool {
			_, header := post(http.StatusOK) // refused by now, so it takes none
			return strings.Contains(header, `"open";r=5`)
		})
	})
	return func(statuses ...int) (got []int) {
		for _, wanted := range statuses {
			status, header := post(wanted)
			if strings.Count(header, `"login"`) != 1 {
				t.Errorf("status %d came with RateLimit: %s", status, header)
			}
			got = append(got, status)
		}
		return got
	}
}

func TestOnlyWrongPasswordsAreCounted(t *testing.T) {
	for name, router := range routers {
		t.Run(name, func(t *testing.T) {
			got := serve(t, router)(200, 200, 200, 200, 400, 400, 400, 400, 401, 401, 401, 401, 200)
			if want := []int{200, 200, 200, 200, 400, 400, 400, 400, 401, 401, 401, 429, 429}; !slices.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

type warningCounter struct{ atomic.Int64 }

func (c *warningCounter) Write(p []byte) (int, error) {
	c.Add(int64(strings.Count(string(p), "wrote no status")))
	return len(p), nil
}

func TestAStatusThatWasNotSeenEarnsNoRefundAndAWarning(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	for name, router := range map[string]func(middleware) http.Handler{
		"echo": func(limit middleware) http.Handler {
			return echoRouter(limit, func(echo.Context) error { return nil })
		},
		"gin, with errors written by an outer middleware": func(limit middleware) http.Handler {
			writeErrors := func(c *gin.Context) {
				if c.Next(); len(c.Errors) > 0 {
					c.Status(http.StatusUnauthorized)
				}
			}
			return ginWith(writeErrors, ginMiddleware(limit), func(c *gin.Context) { _ = c.Error(errors.New("wrong password")) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			var warnings warningCounter
			slog.SetDefault(slog.New(slog.NewTextHandler(&warnings, nil)))
			if got := serve(t, router)(0, 0, 0, 0); slices.Index(got, http.StatusTooManyRequests) != 3 {
				t.Errorf("got %v", got)
			}
			testenv.Await(t, "one warning", func() bool { return warnings.Load() == 1 })
		})
	}
}
