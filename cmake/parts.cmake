# The parts that need other packages. Each has a variable that is ON, OFF, or AUTO for "if its packages are found".

function(cotan_part variable help default)
  if(NOT DEFINED ${variable}) # a parent project may have set a plain variable
    set(${variable} ${default} CACHE STRING "${help}: ON, OFF or AUTO")
  endif()
endfunction()

# Says that a part lacks what it needs. That is an error if it was asked for. Otherwise the mode is STATUS or WARNING.
function(cotan_lacks variable mode needs)
  string(TOUPPER "${${variable}}" choice)
  if(choice STREQUAL "AUTO")
    message(${mode} "cotan is built without ${variable}, which needs ${needs}")
  elseif(choice)
    message(FATAL_ERROR "${variable} is ${choice}, and needs ${needs}. Install that, or pass -D${variable}=AUTO or OFF.")
  endif()
endfunction()
