package frameworks

import (
	"context"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"
)

// These are the programs of docs/recipes/frameworks.md.

type middleware = func(http.Handler) http.Handler

func chiRouter(limit middleware, login http.HandlerFunc) http.Handler {
	router := chi.NewRouter()
	router.Use(limit)
	router.Post("/login", login)
	return router
}

func echoRouter(limit middleware, login echo.HandlerFunc) http.Handler {
	router := echo.New()
	router.Use(echo.WrapMiddleware(limit))
	router.POST("/login", login)
	return router
}

func ginRouter(limit middleware, login ...gin.HandlerFunc) http.Handler {
	router := gin.New()
	router.Use(ginMiddleware(limit))
	router.POST("/login", login...)
	return router
}

func ginMiddleware(limit func(http.Handler) http.Handler) gin.HandlerFunc {
	type key struct{}
	handler := limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		c := r.Context().Value(key{}).(*gin.Context)
		c.Next()
		if len(c.Errors) == 0 {
			c.Writer.WriteHeaderNow() // so that a bare c.Status(200) is seen
		}
	}))
	return func(c *gin.Context) {
		handler.ServeHTTP(c.Writer, c.Request.WithContext(context.WithValue(c.Request.Context(), key{}, c)))
		c.Abort() // a refused request must not reach the handlers
	}
}
