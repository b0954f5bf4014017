# find_package(Fanwire) defines the target Fanwire::fanwire. This file is installed in lib/cmake/Fanwire.
if(NOT TARGET Fanwire::fanwire)
    get_filename_component(_fanwire_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
    add_library(Fanwire::fanwire SHARED IMPORTED)
    set_target_properties(Fanwire::fanwire PROPERTIES
        IMPORTED_LOCATION "${_fanwire_prefix}/lib/libfanwire.so.0"
        IMPORTED_SONAME libfanwire.so.0
        INTERFACE_INCLUDE_DIRECTORIES "${_fanwire_prefix}/include")
    unset(_fanwire_prefix)
endif()
