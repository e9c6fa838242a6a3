"""A culprit of 32 hunks for `small_compiler`, most of which do not build without others.

Each file is written once for both commits. A line that starts with - or + is only the parent's or
the culprit's, and a ~ keeps two hunks apart. `{member}` and the like are 1 for the change that is
to break the case, and else 0.
"""

from support import small_compiler, write_case

CAUSES = ("member", "parameter", "renamed", "file", "helper", "local", "enumerator", "removal")
CASE = "[host]\nkind = 'command'\ncommand = 'driver Add'\nsuccess = 'add'\ntargets = ['driver']\n"
_NONE = "namespace migraphx {{ inline int none() {{ return 0; }} }}\n"

_FILES = {
    "src/include/migraphx/descriptor.hpp": """#pragma once
#include <migraphx/common.hpp>
namespace migraphx {{
enum class order {{
    packed,
+    broadcast,
}};
~
struct descriptor {{
    int simplify() const;
+    int rebase(int axis) const;
~
-    int common_dims(int axis) const;
+    int common_dims(int axis, bool strict) const;
~
-    int get_rank() const;
+    int rank_of() const;
~
    int generate() const;
    int flatten() const;
}};
int check(int difference);
}}
""",
    "src/descriptor.cpp": """#include <migraphx/descriptor.hpp>
namespace migraphx {{
int check(int difference) {{
    if(difference != 0)
        throw error("Dimensions do not match", "");
    return 0;
}}
+static int split_axis(int axis) {{ return axis * {helper}; }}
~
-static int legacy_axis() {{ return 1; }}
~
int descriptor::simplify() const {{
    int total = 0;
+    total += check(split_axis(1));
~
-    total += check(legacy_axis() - 1);
+    total += check({removal});
    return total;
}}
~
+int descriptor::rebase(int axis) const {{
+    return check(axis * {member});
+}}
~
-int descriptor::common_dims(int axis) const {{
-    return axis - 1;
+int descriptor::common_dims(int axis, bool strict) const {{
+    return strict ? {parameter} : axis - 1;
}}
~
-int descriptor::get_rank() const {{ return 0; }}
+int descriptor::rank_of() const {{ return {renamed}; }}
~
int descriptor::generate() const {{
    int steps = 0;
+    int total = {local};
~
-    return steps;
+    return check(steps + total);
}}
int descriptor::flatten() const {{ return 0; }}
}}
""",
    "src/include/migraphx/rewrite.hpp": """#pragma once
#include <migraphx/descriptor.hpp>
namespace migraphx {{
template <class T> int rewrite(const T& d) {{
    int total = d.simplify() + d.generate();
+    total += d.rebase(1);
~
-    total += check(d.get_rank());
+    total += check(d.rank_of());
    return total;
}}
}}
""",
    "src/include/migraphx/fuse.hpp": "namespace migraphx {{ int fuse(); }}\n",
    "src/fuse.cpp": """#include <migraphx/fuse.hpp>
+#include <migraphx/axes.hpp>
~
-#include <migraphx/util.hpp>
+#include <migraphx/ranges.hpp>
#include <migraphx/rewrite.hpp>
namespace migraphx {{
int fuse() {{
    descriptor d;
    int total = rewrite(d) + none();
~
-    total += check(d.common_dims(1));
+    total += check(d.common_dims(1, true));
~
+    total += check(count_axes());
~
+    total += check(int(order::broadcast) * {enumerator});
    return total;
}}
}}
""",
    # The case never runs these, so its slice leaves them out.
    "src/simplify.cpp": """#include <migraphx/descriptor.hpp>
namespace migraphx {{
-int simplify_dims(const descriptor& d) {{ return d.common_dims(2); }}
+int simplify_dims(const descriptor& d) {{ return d.common_dims(2, false); }}
~
-int simplify_rank(const descriptor& d) {{ return d.get_rank(); }}
+int simplify_rank(const descriptor& d) {{ return d.rank_of(); }}
}}
""",
    "src/layout.cpp": """#include <migraphx/descriptor.hpp>
namespace migraphx {{
int layout(const descriptor& d) {{
-    return d.common_dims(3);
+    return d.common_dims(3, false);
}}
}}
""",
    "src/make_op.cpp": """#include <migraphx/common.hpp>
#include <migraphx/fuse.hpp>
namespace migraphx {{
void make_op(string name) {{
    load_op(name);
    fuse();
    printf("%s ", name.data);
}}
}}
""",
    "src/include/migraphx/util.hpp": f"-{_NONE}",
    "src/include/migraphx/ranges.hpp": f"+{_NONE}",
    "src/include/migraphx/axes.hpp": "+namespace migraphx {{ int count_axes(); }}\n",
    "src/shapes/axes.cpp": """+#include <migraphx/axes.hpp>
+namespace migraphx {{
+int count_axes() {{ return {file}; }}
+}}
""",
    "more.cmake": "# More sources\n+target_sources(migraphx PRIVATE src/shapes/axes.cpp)\n",
    "test/fuse.cpp": "void first() {{}}\n+void rebases() {{ descriptor{{}}.rebase(1); }}\n",
    "test/descriptor.cpp": """-int rank() {{ return descriptor{{}}.get_rank(); }}
+int rank() {{ return descriptor{{}}.rank_of(); }}
~
+int axes() {{ return count_axes(); }}
""",
    "docs/passes.md": "# Passes\n+A descriptor can rebase an axis.\n",
    "CHANGELOG.md": "# Changes\n+Fusion goes across more reshapes.\n",
}


def _files(side, cause):
    def version(text):
        lines = text.format(**{name: int(name == cause) for name in CAUSES}).splitlines(True)
        kept = (line for line in lines if line[0] == side or line[0] not in "+-")
        return "".join("//\n" * 8 if line == "~\n" else line.removeprefix(side) for line in kept)

    return {path: version(text) or None for path, text in _FILES.items()}


def create(repo, folder, cause):
    """Commits the parent and the culprit. Returns the options for `find_culprit`."""
    parent = {path: text for path, text in _files("-", cause).items() if text}
    good = repo.commit(small_compiler.FILES | parent)
    repo.commit(_files("+", cause), "Rewrite the descriptor")
    repo.commit({"src/kernels/word.hpp": "new\n"})
    case = write_case(folder, CASE)
    return {"case": case, "repo": repo, "good": good, "builder": "local", "confidence": 0.5}
