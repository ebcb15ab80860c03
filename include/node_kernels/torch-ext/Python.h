// Some [torch] projects define an empty Python module by hand, only so that `import` can load their library.
// These declarations let that code compile without Python. It never runs: see REGISTER_EXTENSION in
// registration.h.
#pragma once

struct PyObject;
struct PyMethodDef;

struct PyModuleDef {
  int m_base;
  const char* m_name;
  const char* m_doc;
  long m_size;
  PyMethodDef* m_methods;
  void *m_slots, *m_traverse, *m_clear, *m_free;
};

#define PyModuleDef_HEAD_INIT 0
#define PyMODINIT_FUNC extern "C" PyObject*

inline PyObject* PyModule_Create(PyModuleDef*) { return nullptr; }
