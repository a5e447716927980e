#!/usr/bin/env bash
# Downloads the openly licensed fonts that synthetic training pages are rendered with.
# Requires npm, apt-get and dpkg.
set -euo pipefail
mkdir -p "${1:?usage: tools/fetch_fonts.sh OUTPUT_DIRECTORY}"/{handwriting,script,print,book,han}
output_directory=$(realpath "$1")
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
cd "$temp_directory"

# Arguments: the output subdirectory, a regular expression for the subsets, and the font families.
fetch_fontsource() {
  local subdirectory=$1 subsets=$2 family
  for family in "${@:3}"; do
    tar xzf "$(npm pack --silent "@fontsource/$family")"
    find package/files -regextype egrep -regex ".*-($subsets)-400-normal\.woff" \
      -exec cp {} "$output_directory/$subdirectory" \;
    rm -r package
  done
}

# Replaces the directory `debian` with the contents of the packages in the arguments.
extract_debian_packages() {
  local package
  rm -rf debian ./*.deb
  apt-get download -qq "$@"
  for package in *.deb; do dpkg -x "$package" debian; done
}

fetch_fontsource handwriting 'latin|cyrillic|greek' caveat marck-script bad-script neucha pangolin shantell-sans \
  playpen-sans mansalva mynerve comforter yomogi zen-kurenaido
fetch_fontsource script chinese-simplified liu-jian-mao-cao long-cang ma-shan-zheng zhi-mang-xing
fetch_fontsource script cyrillic great-vibes lobster
fetch_fontsource script 'latin|cyrillic' annie-use-your-telescope architects-daughter beth-ellen borel \
  cedarville-cursive coming-soon covered-by-your-grace crafty-girls dancing-script dawning-of-a-new-day delius \
  edu-nsw-act-foundation give-you-glory gloria-hallelujah gochi-hand grape-nuts handlee homemade-apple indie-flower \
  kalam la-belle-aurore meddon nanum-pen-script nothing-you-could-do oooh-baby over-the-rainbow pacifico \
  patrick-hand playwrite-ca playwrite-de-sas playwrite-fr-moderne playwrite-fr-trad reenie-beanie sacramento \
  schoolbell shadows-into-light square-peg sue-ellen-francisco swanky-and-moo-moo vujahday-script \
  waiting-for-the-sunrise zeyada

extract_debian_packages fonts-liberation fonts-dejavu-core fonts-paratype fonts-freefont-ttf
find debian -type f -name '*.ttf' -exec cp {} "$output_directory/print" \;

extract_debian_packages fonts-lmodern fonts-stix fonts-arphic-gbsn00lp fonts-arphic-gkai00mp fonts-wqy-microhei
find debian -type f -regextype egrep -regex '.*/(lmroman10|lmsans10|STIX)-.*\.otf' \
  -exec cp {} "$output_directory/book" \;
find debian -type f -name '*.tt[fc]' -exec cp {} "$output_directory/han" \;
