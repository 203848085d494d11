package main

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"strings"
)

// rewriter adds mutants to one file, by inserting calls to the functions in switch.go.txt.
type rewriter struct {
	file           *token.File
	source         []byte
	info           *types.Info
	mutants        *[]mutant
	name, function string

	// before and after hold the text to insert at a position. Nodes are visited from the outside in.
	before, after map[token.Pos]string
	replaced      map[token.Pos]replacement
}

type replacement struct {
	end  token.Pos
	text string
}

func newRewriter(file *token.File, source []byte, info *types.Info, mutants *[]mutant) *rewriter {
	return &rewriter{
		file: file, source: source, info: info, mutants: mutants,
		before: map[token.Pos]string{}, after: map[token.Pos]string{}, replaced: map[token.Pos]replacement{},
	}
}

func (r *rewriter) result() []byte {
	var out bytes.Buffer
	for offset := 0; offset < len(r.source); {
		at := r.file.Pos(offset)
		out.WriteString(r.after[at] + r.before[at])
		if with, ok := r.replaced[at]; ok {
			out.WriteString(with.text)
			offset = r.file.Offset(with.end)
		} else {
			out.WriteByte(r.source[offset])
			offset++
		}
	}
	return out.Bytes()
}

func (r *rewriter) text(n ast.Node) string {
	return strings.Join(strings.Fields(string(r.source[r.file.Offset(n.Pos()):r.file.Offset(n.End())])), " ")
}

// add records a mutant of a node, and returns its ID.
func (r *rewriter) add(n ast.Node, change string) int {
	id := len(*r.mutants) + 1
	*r.mutants = append(*r.mutants, mutant{
		id: id, place: fmt.Sprintf("%s:%d", r.name, r.file.Line(n.Pos())), function: r.function,
		change: fmt.Sprintf("%s `%.70s`", change, r.text(n)),
	})
	return id
}

// wrap records a mutant and surrounds its node with text. The %d in prefix stands for the mutant's ID.
func (r *rewriter) wrap(n ast.Node, change, prefix, suffix string) {
	r.before[n.Pos()] += fmt.Sprintf(prefix, r.add(n, change))
	r.after[n.End()] = suffix + r.after[n.End()]
}

// mutate adds every mutant of a declaration.
func (r *rewriter) mutate(name string, decl ast.Decl) {
	r.function = name
	ast.PreorderStack(decl, nil, func(n ast.Node, stack []ast.Node) bool {
		switch n := n.(type) {
		case *ast.GenDecl:
			return n.Tok == token.VAR
		case *ast.IfStmt:
			r.condition(n.Cond)
		case *ast.SwitchStmt:
			r.cases(n)
		case *ast.BlockStmt:
			r.statements(n.List)
		case *ast.CaseClause:
			r.statements(n.Body)
		case ast.Expr:
			return r.expression(n, stack[len(stack)-1])
		}
		return true
	})
}

func (r *rewriter) negate(e ast.Expr) { r.wrap(e, "negate", "(mutOn(%d) != (", "))") }

func (r *rewriter) condition(e ast.Expr) {
	r.wrap(e, "never take", "(!mutOn(%d) && (", "))")
	r.negate(e)
}

func (r *rewriter) cases(s *ast.SwitchStmt) {
	if s.Tag != nil {
		return
	}
	for _, clause := range s.Body.List {
		for _, e := range clause.(*ast.CaseClause).List {
			r.condition(e)
		}
	}
}

func (r *rewriter) statements(list []ast.Stmt) {
	drop := func(s ast.Stmt) { r.wrap(s, "drop statement", "if !mutOn(%d) { ", " }") }
	for _, s := range list {
		switch s := s.(type) {
		case *ast.ExprStmt, *ast.IncDecStmt, *ast.BranchStmt:
			drop(s)
		case *ast.AssignStmt:
			switch {
			case s.Tok == token.DEFINE:
			case len(s.Rhs) == 1:
				drop(s)
			default:
				r.assignments(s)
			}
		}
	}
}

// assignments drops each part of a multiple assignment separately.
func (r *rewriter) assignments(s *ast.AssignStmt) {
	for i, left := range s.Lhs {
		if r.text(left) == "_" {
			continue
		}
		right := s.Rhs[i]
		r.before[right.Pos()] += fmt.Sprintf("mutKeep(%d, %s, ", r.add(s, "keep "+r.text(left)+" in"), r.text(left))
		r.after[right.End()] = ")" + r.after[right.End()]
	}
}

func (r *rewriter) is(e ast.Expr, kind types.BasicInfo) bool {
	value := r.info.Types[e]
	if !value.IsValue() {
		return false
	}
	basic, ok := value.Type.Underlying().(*types.Basic)
	return ok && basic.Info()&kind != 0
}

// expression mutates an expression, and reports whether its parts can be mutated too.
func (r *rewriter) expression(e ast.Expr, parent ast.Node) bool {
	if r.is(e, types.IsBoolean) && isResult(e, parent) {
		r.negate(e)
	}
	if r.info.Types[e].Value != nil { // A constant has to remain one.
		return false
	}
	switch e := e.(type) {
	case *ast.BinaryExpr:
		r.binary(e)
	case *ast.CallExpr:
		r.call(e)
	}
	return true
}

// isResult reports whether an expression is returned, assigned, or stored in a field.
func isResult(e ast.Expr, parent ast.Node) bool {
	switch p := parent.(type) {
	case *ast.ReturnStmt, *ast.CompositeLit:
		return true
	case *ast.AssignStmt:
		_, isLookup := e.(*ast.IndexExpr)
		return e.Pos() > p.TokPos && !isLookup
	case *ast.KeyValueExpr:
		return e == p.Value
	}
	return false
}

var swapped = map[token.Token]token.Token{
	token.LAND: token.LOR, token.LOR: token.LAND,
	token.LSS: token.LEQ, token.LEQ: token.LSS, token.GTR: token.GEQ, token.GEQ: token.GTR,
	token.ADD: token.SUB, token.SUB: token.ADD, token.MUL: token.QUO, token.QUO: token.MUL,
}

func (r *rewriter) binary(e *ast.BinaryExpr) {
	other, ok := swapped[e.Op]
	if !ok || r.is(e, types.IsString) {
		return
	}
	change, between := fmt.Sprintf("%s for %s in", other, e.Op), ", "
	switch {
	case e.Op == token.LAND || e.Op == token.LOR:
		r.wrap(e, change, fmt.Sprintf("mutLogic(%%d, %t, ", e.Op == token.LAND), " })")
		between = ", func() bool { return "
		r.term(e.Op, e.X)
		r.term(e.Op, e.Y)
	case r.is(e, types.IsBoolean):
		r.wrap(e, change, fmt.Sprintf("mutCompare(%%d, %q, ", e.Op), ")")
	default:
		r.wrap(e, change, fmt.Sprintf("mutArithmetic(%%d, %q, %q, ", e.Op, other), ")")
	}
	r.replaced[e.X.End()] = replacement{e.Y.Pos(), between}
}

// term drops one operand from a chain of && or ||.
func (r *rewriter) term(op token.Token, e ast.Expr) {
	switch chain, ok := e.(*ast.BinaryExpr); {
	case ok && chain.Op == op:
	case op == token.LAND:
		r.wrap(e, "drop term", "(mutOn(%d) || (", "))")
	default:
		r.wrap(e, "drop term", "(!mutOn(%d) && (", "))")
	}
}

func (r *rewriter) call(e *ast.CallExpr) {
	switch name := r.text(e.Fun); {
	case (name == "min" || name == "max") && len(e.Args) == 2:
		text := fmt.Sprintf("mutExtreme(%d, %t, ", r.add(e, "swap min and max in"), name == "min")
		r.replaced[e.Pos()] = replacement{e.Lparen + 1, text}
	case name == "cmp.Or" && !e.Ellipsis.IsValid(): // This is how guards are chained.
		for _, arg := range e.Args {
			if r.info.Types[arg].Value == nil {
				r.wrap(arg, "drop argument", "mutZero(%d, ", ")")
			}
		}
	}
}
