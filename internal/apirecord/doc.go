// Package apirecord has the test that compares the exported API of every public
// package with api.txt. Whatever that file lists is kept for good.
package apirecord
