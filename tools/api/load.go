package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

const (
	recordFolder = "api"
	recordSuffix = ".go.txt"
)

var importComment = regexp.MustCompile(`^// import "(.+)"$`)

// load returns the API of the module in dir, as recorded and as it is. Both are
// checked against the same dependencies, so that those types compare as equal.
func load(dir string) (recorded, current *apidiff.Module, err error) {
	modulePath, public, err := publicPackages(dir)
	if err != nil {
		return nil, nil, err
	}
	names, err := filepath.Glob(filepath.Join(dir, recordFolder, "*"+recordSuffix))
	if err != nil {
		return nil, nil, err
	}
	fset, needed := token.NewFileSet(), slices.Clone(public)
	var records []*ast.File
	for _, name := range names {
		file, err := parser.ParseFile(fset, name, nil, parser.ParseComments)
		if err != nil {
			return nil, nil, err
		}
		records = append(records, file)
		for _, spec := range file.Imports {
			needed = append(needed, strings.Trim(spec.Path.Value, `"`))
		}
	}
	loaded, err := list(dir, packages.NeedName|packages.NeedTypes, needed...)
	if err != nil {
		return nil, nil, err
	}
	known := importer{}
	for _, pkg := range loaded {
		known[pkg.PkgPath] = pkg.Types
	}

	recorded, current = &apidiff.Module{Path: modulePath}, &apidiff.Module{Path: modulePath}
	for _, path := range public {
		current.Packages = append(current.Packages, known[path])
	}
	for _, file := range records {
		pkg, err := known.check(fset, file)
		if err != nil {
			return nil, nil, err
		}
		recorded.Packages = append(recorded.Packages, pkg)
	}
	return recorded, current, nil
}

// publicPackages returns the module's path, and those of its packages that another module can import.
func publicPackages(dir string) (module string, paths []string, err error) {
	all, err := list(dir, packages.NeedName|packages.NeedModule, "./...")
	for _, pkg := range all {
		if pkg.Name != "main" && !isInternal(pkg.PkgPath) {
			module, paths = pkg.Module.Path, append(paths, pkg.PkgPath)
		}
	}
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s has no public package", dir)
	}
	return module, paths, err
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

func list(dir string, mode packages.LoadMode, patterns ...string) ([]*packages.Package, error) {
	loaded, err := packages.Load(&packages.Config{Dir: dir, Mode: mode}, patterns...)
	for _, pkg := range loaded {
		for _, failure := range pkg.Errors {
			err = errors.Join(err, failure)
		}
	}
	return loaded, err
}

// An importer holds packages by path.
type importer map[string]*types.Package

func (i importer) Import(path string) (*types.Package, error) {
	if i[path] == nil {
		return nil, errors.New("it has not been loaded")
	}
	return i[path], nil
}

// check turns a record into a package.
func (i importer) check(fset *token.FileSet, record *ast.File) (*types.Package, error) {
	for _, group := range record.Comments {
		if match := importComment.FindStringSubmatch(group.List[0].Text); match != nil {
			config := types.Config{Importer: i, IgnoreFuncBodies: true}
			return config.Check(match[1], fset, []*ast.File{record}, nil)
		}
	}
	return nil, fmt.Errorf("%s: the package clause has no import comment", fset.Position(record.Package))
}
